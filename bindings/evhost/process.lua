-- ev.exec and ev.process.
local Output = require "evhost.process.output"
local command = require "evhost.process.command"
local ev = require "evhost"
local internal = require "evhost.internal"

local processes = { problem = command.problem }

local OUTPUT_LIMIT = 256 << 20
local OUTPUTS = { "stdout", "stderr" }
local LINES_IN_MESSAGE = 10

-- How long output is still awaited once the command has exited, for the likes of `> >(tee log)`.
local LINGER = 0.25

---A child may exit without reading, so a failed write is no failure.
---@param stream evhost.Stream
---@param text string
local function feed(stream, text)
  local _ <close> = stream
  stream:write(text)
end

---One call of ev.exec.
---@class evhost.Execution
---@field given evhost.Command
---@field stages evhost.Command[]
---@field children evhost.Process[]
---@field outputs evhost.Output[]
---@field error_outputs table<integer, evhost.Output> by stage
---@field results evhost.ProcessResult[]
---@field stdout evhost.Capture
---@field stderr evhost.Capture
---@field is_complete? boolean
local Execution = {}
Execution.__index = Execution

---@param name "stdout"|"stderr"
---@param child evhost.Process
---@return evhost.Output?
function Execution:add_output(name, child)
  local output = child[name] and Output.new(child[name], self.given[name] or self[name])
  self.outputs[#self.outputs + 1] = output
  return output
end

---@return string? problem
---@return string? code
function Execution:start()
  local given, last = self.given, #self.stages
  local input = command.joint(given.stdin or false, true)
  local errors = command.joint(given.stderr)
  for i, stage in ipairs(self.stages) do
    local output = i < last and "pipe" or command.joint(given.stdout)
    local request = { stdin = input, stdout = output, stderr = errors, is_kept = true }
    if i > 1 and type(errors) == "table" then
      request.stderr = { file = errors.file, append = true }
    end
    local child, problem, code = command.start(request, given, stage)
    if not child then
      return problem, code
    end
    self.children[i], input = child, child.stdout
    self.error_outputs[i] = self:add_output("stderr", child)
  end
  self:add_output("stdout", self.children[last])
  return nil, nil
end

---@param outputs evhost.Output[]
local function await_ends(outputs)
  for _, output in ipairs(outputs) do
    if not output.has_ended then
      output.task:join()
    end
  end
end

---@param group evhost.Group
---@param output evhost.Output
local function pump_within_limit(group, output)
  if not output:pump() then
    group:cancel()
  end
end

---@param group evhost.Group
---@param self evhost.Execution
local function attend(group, self)
  local input = self.children[1].stdin
  local feeder = input and group:spawn(feed, input, self.given.stdin)
  for _, output in ipairs(self.outputs) do
    output.task = group:spawn(pump_within_limit, group, output)
  end
  for i, child in ipairs(self.children) do
    self.results[i] = child:wait()
  end
  if feeder then
    feeder:cancel()
  end
  ev.timeout(internal.is_virtual() and 0 or LINGER, await_ends, self.outputs)
  for _, output in ipairs(self.outputs) do
    output:stop()
    output:drain()
  end
end

---@param children evhost.Process[]
local function await_deaths(children)
  for _, child in ipairs(children) do
    child:wait()
  end
end

---Unless the command ran to its end, this ends it, and returns only when all of it is dead.
---@param err any
function Execution:stop(err)
  for _, child in ipairs(self.children) do
    child:cancel()
  end
  ev.shield(await_deaths, self.children)
  if ev.cancelled(err) then -- its last words may say why it took so long
    for _, output in ipairs(self.outputs) do
      output:drain()
    end
  end
end

---@param err any
function Execution:__close(err)
  local was_stopped, problem = true, nil
  if not self.is_complete then
    was_stopped, problem = pcall(self.stop, self, err)
  end
  for _, child in ipairs(self.children) do
    if self.is_complete then
      internal.release_process(child)
    else
      local _ <close> = child
    end
  end
  if not was_stopped and not ev.cancelled(err) then
    error(problem, 0)
  end
end

---The last stage that failed, as with pipefail. One that was cut off because a later one had read
---all that it wanted has not failed.
---@return integer
function Execution:deciding_stage()
  local last = #self.stages
  for i = last, 1, -1 do
    local result = self.results[i]
    if result.code ~= 0 and (i == last or result.signal ~= "SIGPIPE") then
      return i
    end
  end
  return last
end

---@param stage integer
---@return string
function Execution:failure(stage)
  local result, output = self.results[stage], self.error_outputs[stage]
  local how = "exited with status " .. result.code
  if result.timed_out then
    local timeout = self.given.timeout
    how = ("timed out after %s%s"):format(timeout, type(timeout) == "number" and " s" or "")
  elseif result.signal then
    how = "was killed by " .. result.signal
  end
  output = self.given.stderr == "stdout" and self.outputs[1] or output
  local tail = output and output:last_lines(LINES_IN_MESSAGE) or ""
  local place = #self.stages > 1 and (" (stage %d)"):format(stage) or ""
  return ("'%s'%s %s%s%s"):format(
    self.stages[stage][1],
    place,
    how,
    tail ~= "" and ": " or "",
    tail
  )
end

---@param self evhost.Execution
---@return string? problem
---@return string? code
local function run(self)
  local _ <close> = self
  local problem, code = self:start()
  if problem then
    return problem, code
  end
  ev.group(attend, self)
  for _, name in ipairs(OUTPUTS) do
    if self[name].room < 0 then
      local text = "the %s of '%s' is over the limit of %d bytes (raise `limit`, or use a file)"
      local limit = math.floor(self.given.limit or OUTPUT_LIMIT)
      return text:format(name, self.stages[#self.stages][1], limit), "EMSGSIZE"
    end
  end
  for _, output in ipairs(self.outputs) do
    output:abandon()
  end
  self.is_complete = true
  return nil, nil
end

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
function processes.exec(given)
  check_call("ev.exec", given)
  internal.check_mode "ev.exec"
  ev.sleep(0) -- a task that is cancelled, or cannot wait, must start nothing
  local limit = given.limit or OUTPUT_LIMIT
  local execution = setmetatable({
    given = given,
    stages = type(given[1]) == "table" and given or { given },
    children = {},
    outputs = {},
    error_outputs = {},
    results = {},
    stdout = { room = limit },
    stderr = { room = limit },
  }, Execution)
  local problem, code = run(execution)
  if problem then
    return given.check ~= false and error(problem, 2) or nil, problem, code
  end
  local stage = execution:deciding_stage()
  local result = execution.results[stage] --[[@as evhost.ExecResult]]
  if result.code ~= 0 and given.check ~= false then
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
function processes.process(given)
  check_call("ev.process", given)
  internal.check_mode "ev.process"
  local request = { stdin = command.joint(given.stdin, true) }
  request.stdout, request.stderr = command.joint(given.stdout), command.joint(given.stderr)
  local child, problem, code = command.start(request, given, given)
  if not child then
    return nil, problem, code
  end
  if type(given.stdin) == "string" then
    internal.hide(ev.spawn(feed, take(child, "stdin"), given.stdin)):unref()
  end
  for _, name in ipairs(OUTPUTS) do
    if type(given[name]) == "function" then
      internal.hide(ev.spawn(pump_to_end, Output.new(take(child, name), given[name])))
    end
  end
  return child
end

return processes
