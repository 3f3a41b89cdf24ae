-- One call of ev.exec: it starts the stages, serves their pipes, and ends them if it is cut short.
local Output = require "evhost.process.output"
local command = require "evhost.process.command"
local ev = require "evhost"
local internal = require "evhost.internal"

local OUTPUT_LIMIT = 256 << 20
local LINES_IN_MESSAGE = 10
local KEPT_BYTES = 16 << 10

-- How long output is still awaited once the command has exited, for the likes of `> >(tee log)`.
local LINGER = 0.25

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

---@param given evhost.Command
---@return evhost.Execution
function Execution.new(given)
  local limit = given.limit or OUTPUT_LIMIT
  return setmetatable({
    given = given,
    stages = type(given[1]) == "table" and given or { given },
    children = {},
    outputs = {},
    error_outputs = {},
    results = {},
    stdout = { room = limit },
    stderr = { room = limit },
  }, Execution)
end

---@param name "stdout"|"stderr"
---@param child evhost.Process
---@return evhost.Output?
function Execution:add_output(name, child)
  local output = child[name]
    and Output.new(child[name], self.given[name] or self[name], self.given.progress)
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
  local feeder = input and group:spawn(command.feed, input, self.given.stdin)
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

---@param capture evhost.Capture
---@return string
local function end_of(capture)
  local first, size = #capture + 1, 0
  while first > 1 and size < 2 * KEPT_BYTES do
    first = first - 1
    size = size + #capture[first]
  end
  -- The mask comes before the cut, which could leave half a secret.
  local text = internal.mask(table.concat(capture, "", first))
  return (text:sub(-KEPT_BYTES):gsub("^[\x80-\xBF]+", ""):gsub("\n$", ""))
end

---The script never gets what a failed command has printed, so a job's run stores the end of it.
function Execution:keep_output()
  local run = internal.contained()
  if type(run) ~= "table" or not run._keep then
    return
  end
  for _, name in ipairs(Output.NAMES) do
    local text = end_of(self[name])
    if text ~= "" then
      run:_keep(("'%s' wrote to %s:\n%s"):format(self.stages[#self.stages][1], name, text))
    end
  end
end

---@param err any
function Execution:__close(err)
  local was_stopped, problem = true, nil
  if not self.is_complete then
    was_stopped, problem = pcall(self.stop, self, err)
    self:keep_output()
  end
  for _, child in ipairs(self.children) do
    if self.is_complete then
      internal.release_process(child, self.given.leave_running)
    else
      local _ <close> = child
    end
  end
  if not was_stopped and not ev.cancelled(err) then
    error(problem, 0)
  end
end

---A program that was killed or timed out has not chosen its status.
---@param result evhost.ProcessResult
---@return boolean
function Execution:is_ok(result)
  for _, code in pairs(self.given.ok_codes or {}) do
    if result.code == code and not (result.signal or result.timed_out) then
      return true
    end
  end
  return result.code == 0
end

---The last stage that failed, as with pipefail. One that was cut off because a later one had read
---all that it wanted has not failed.
---@return integer
function Execution:deciding_stage()
  local last = #self.stages
  for i = last, 1, -1 do
    local result = self.results[i]
    if not self:is_ok(result) and (i == last or result.signal ~= "SIGPIPE") then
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

---@return string? problem
---@return string? code
function Execution:run()
  local _ <close> = self
  local problem, code = self:start()
  if problem then
    return problem, code
  end
  ev.group(attend, self)
  for _, name in ipairs(Output.NAMES) do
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

return Execution
