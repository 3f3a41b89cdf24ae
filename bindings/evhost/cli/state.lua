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

---@param field string
---@return string? option
local function option_for(field)
  local grammar = require "evhost.cli.grammar"
  for name in pairs(grammar.options_of(settings.command)) do
    if grammar.OPTIONS[name].field == field then
      return name
    end
  end
  return field == "payload" and "the payload" or field == "value" and "the value" or nil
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
  elseif kind == "invalid" then
    problem = assert(problem):gsub("option '", "'"):gsub("'([%l_]+)'", option_for)
    return exit.usage(problem, settings.command)
  elseif kind == "missing" then
    return exit.usage(problem --[[@as string]], settings.command)
  end
  return exit.failure(problem --[[@as string]])
end

---Who is asking, for the record of actions.
---@return string
local function who()
  local account = require "evhost.account"
  local own, behind = account.find(), os.getenv "SUDO_USER"
  local name = (own and own.name or "uid " .. account.uid()) .. "@" .. account.machine()
  return behind and behind:find "^[%w._-]+$" and ("%s (sudo by %s)"):format(name, behind) or name
end

---@type evhost.State?
local current

---Asks a query, or has an action carried out. A failure ends the process.
---@param name string
---@param request table
---@param if_missing? table the result if the job or the run is not there
---@return table result
function state.ask(name, request, if_missing)
  local control = require "evhost.control"
  local is_action = control.ACTIONS[name] ~= nil
  current = current or state.open(is_action and not request.dry_run)
  request.who = is_action and who() or nil
  local progress = require("evhost.cli.progress").new(name)
  local result, problem, kind = control.ask(current, name, request, progress.update)
  progress.clear()
  return state.expect(result or kind == "missing" and if_missing or nil, problem, kind)
end

function state.close()
  current = current and current:close()
end

---Ends the command, with the state closed.
---@param note? string
function state.finish(note)
  state.close()
  output.finish(note)
end

---@return string? note for whoever has just added work that nobody is going to do
function state.note_no_host()
  for _, host in ipairs(assert(current):hosts() or {}) do
    if host.scheduling then
      return nil
    end
  end
  return "no host is running, so this waits until one is"
end

---The latest records of one job or of all, newest first.
---@param filter table as for the query `runs`
---@param limit integer
---@param has_output? boolean
---@return fun(): evhost.JobRecord?
function state.records(filter, limit, has_output)
  local check = require "evhost.control.request"
  current = current or state.open()
  local checked, refusal, sort = current:try(function()
    return check(filter, require("evhost.control").QUERIES.runs[2], true)
  end)
  local next_record = current:records(state.expect(checked, refusal, sort), limit, has_output)
  return function()
    local record, problem, kind = next_record()
    return problem and state.expect(nil, problem, kind) or record
  end
end

return state
