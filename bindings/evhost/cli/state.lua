-- The state, for the commands that use it without running the script.
local exit = require "evhost.cli.exit"
local output = require "evhost.cli.output"
local registry = require "evhost.storage.registry"
local source = require "evhost.cli.source"
local store = require "evhost.storage"

local settings = require("evhost.internal").settings

local state = {}

local ELSEWHERE = "If its host runs on another machine or as another user, give that host's "
  .. "--state and --name here."

---Opening it to find out would block on a FIFO.
---@param path string
---@return boolean
local function is_absent(path)
  local ENOENT = 2
  return select(3, require("evhost.statefile").status(path)) == ENOENT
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

---@return evhost.storage.Location
function state.locate()
  local location, unclear = registry.for_command {
    script = settings.script or settings.name,
    state = settings.state,
    name = settings.name,
  }
  return location or exit.failure(unclear --[[@as string]])
end

---@param writes? boolean
---@return evhost.State
function state.open(writes)
  output.begin()
  local location = state.locate()
  local opened, problem = store.open(location, writes)
  if not opened then
    exit.failure(location.kind == "memory" and problem or problem .. "\n" .. advice(location))
  end
  return opened --[[@as evhost.State]]
end

---Like `assert`, for what the state answers.
---@generic T
---@param answer? T
---@param problem? string
---@param kind? evhost.storage.ErrorKind
---@return T
function state.expect(answer, problem, kind)
  if answer ~= nil then
    return answer
  elseif kind == "missing" or kind == "invalid" then
    return exit.usage(problem --[[@as string]], settings.command)
  end
  return exit.failure(problem --[[@as string]])
end

---The latest records of one job or of all, newest first.
---@param filter table as for the query `runs`
---@param limit integer
---@param has_output? boolean
---@return fun(): evhost.JobRecord?
function state.records(filter, limit, has_output)
  local next_record = state.open():records(filter, limit, has_output)
  return function()
    local record, problem, kind = next_record()
    return problem and state.expect(nil, problem, kind) or record
  end
end

return state
