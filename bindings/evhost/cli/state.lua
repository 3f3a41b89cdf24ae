-- The state, for the commands that use it without running the script.
local exit = require "evhost.cli.exit"
local output = require "evhost.cli.output"
local source = require "evhost.cli.source"
local store = require "evhost.storage"

local settings = require("evhost.internal").settings

local state = {}

local ELSEWHERE = "If the host was given --state or --name, or the script calls ev.configure, "
  .. "give the same here."

---Opening it to find out would block on a FIFO.
---@param path string
---@return boolean
local function is_absent(path)
  local ENOENT = 2
  return select(3, require("evhost.sqlite").size(path)) == ENOENT
end

---The likeliest reason why there is no state.
---@param location evhost.storage.Location
---@return string
local function advice(location)
  local script = settings.script
  if location.kind ~= "sqlite" or not is_absent(location.target) then
    return ELSEWHERE
  elseif script and not settings.name and not source.exists(script) then
    return ("There is no file '%s' either; give the path of the script."):format(script)
  end
  return "The state is made when the script first runs. " .. ELSEWHERE
end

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
    ---@cast location -?
    exit.failure(location.kind == "memory" and problem or problem .. "\n" .. advice(location))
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
    return exit.usage(problem --[[@as string]], settings.command)
  end
  return exit.failure(problem --[[@as string]])
end

---The latest records of one job or of all, newest first.
---@param name? string
---@param limit integer
---@return fun(): evhost.JobRecord?
function state.records(name, limit)
  local next_record = state.expect(state.open():records(name, limit))
  return function()
    local record, problem = next_record()
    return problem and exit.failure(problem) or record
  end
end

return state
