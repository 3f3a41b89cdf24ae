-- ev.exec and ev.process.
local Execution = require "evhost.process.execution"
local Output = require "evhost.process.output"
local command = require "evhost.process.command"
local ev = require "evhost"
local internal = require "evhost.internal"
local options = require "evhost.options"
local take_turn = require "evhost.take_turn"

local processes = {}

---@param name string
---@param given any
local function check_call(name, given)
  local problem = command.problem(given, name == "ev.process")
  if problem then
    error(name .. ": " .. problem, 3)
  end
end

---@param given evhost.Command
---@return evhost.ExecResult? result
---@return string? message
---@return string? code
function processes.exec(given, ...)
  check_call("ev.exec", given)
  options.check_extra("ev.exec", ...)
  internal.check_mode "ev.exec"
  given = command.own(given)
  take_turn()
  local execution = Execution.new(given)
  local problem, code = execution:run()
  if problem then
    return given.check ~= false and error(problem, 2) or nil, problem, code
  end
  local stage = execution:deciding_stage()
  local result = execution.results[stage] --[[@as evhost.ExecResult]]
  if not execution:is_ok(result) and given.check ~= false then
    execution:keep_output()
    error(execution:failure(stage), 2)
  end
  result.stdout, result.stderr = table.concat(execution.stdout), table.concat(execution.stderr)
  return result
end

---A stream that we serve is not the script's to read or close.
---@param child evhost.Process
---@param name string
---@return evhost.Stream
local function take(child, name)
  local fields = debug.getuservalue(child --[[@as userdata]], 1)
  local stream = fields[name]
  fields[name] = nil
  return stream
end

---@param output evhost.Output
local function pump_to_end(output)
  local _ <close> = output.stream
  output:pump()
  output:flush()
end

---@param given evhost.Command
---@return evhost.Process? process
---@return string? message
---@return string? code
function processes.process(given, ...)
  check_call("ev.process", given)
  options.check_extra("ev.process", ...)
  internal.check_mode "ev.process"
  given = command.own(given)
  local request = { stdin = command.joint(given.stdin, true) }
  request.stdout, request.stderr = command.joint(given.stdout), command.joint(given.stderr)
  local child, problem, code = command.start(request, given, given)
  if not child then
    return nil, problem, code
  end
  if type(given.stdin) == "string" then
    internal.hide(ev.spawn(command.feed, take(child, "stdin"), given.stdin)):unref()
  end
  for _, name in ipairs(Output.NAMES) do
    if type(given[name]) == "function" then
      internal.hide(
        ev.spawn(pump_to_end, Output.new(take(child, name), given[name], given.progress))
      )
    end
  end
  return child
end

return processes
