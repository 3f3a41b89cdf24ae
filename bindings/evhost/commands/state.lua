-- The state, for the commands that use it without running the script.
local exit = require "evhost.commands.exit"
local output = require "evhost.commands.output"
local store = require "evhost.store"

local settings = require("evhost.internal").settings

local state = {}

local ELSEWHERE = "If the host was given --state or --name, or the script calls ev.configure, "
  .. "give the same here."

---@return evhost.State
function state.open()
  output.begin()
  local location, unclear = store.locate {
    script = settings.script or settings.name,
    state = settings.state,
    name = settings.name,
  }
  local opened, problem = store.open(location or exit.failure(unclear --[[@as string]]))
  if not opened then
    exit.failure(assert(location).kind == "memory" and problem or problem .. "\n" .. ELSEWHERE)
  end
  return opened --[[@as evhost.State]]
end

---Like `assert`, for what the state answers.
---@generic T
---@param answer? T
---@param problem? string
---@return T
function state.expect(answer, problem)
  if answer ~= nil then
    return answer
  elseif assert(problem):find "^no job named" then
    return exit.usage(problem --[[@as string]])
  end
  return exit.failure(problem --[[@as string]])
end

return state
