-- `isolate = true`: the host's side of an attempt that runs in a process of its own. A function
-- cannot be sent with what it refers to, so that process loads the script again (isolate/main.lua).
local ev = require "evhost"
local internal = require "evhost.internal"
local runs = require "evhost.jobs.run"
local snapshot = require "evhost.jobs.isolate.snapshot"
local wire = require "evhost.process.wire"

local isolate = { prepare = snapshot.take }

local STANDARD_OUTPUT = 1

-- Once told to stop, a process has this long to show that it is not blocked, and then to clean up.
local TO_ANSWER, TO_CLEAN_UP = 0.5, 2

---@class evhost.jobs.Isolation
---@field run evhost.jobs.Run
---@field process evhost.Process
---@field listener evhost.Task
---@field heard integer messages so far
---@field triggered evhost.Task[]
---@field is_stopping? boolean
---@field has_exited? boolean in its own time
---@field outcome? string[] the status, and the problem or the state
local Isolation = {}
Isolation.__index = Isolation

---What the run asks of its host, which alone has the state open.
local calls = {}

function calls.store(_, kind, name, key, text)
  local store = ev.store(name) --[[@as evhost.jobs.Store]]
  return store.engine():ask(kind, name, key, text)
end

---@param isolation evhost.jobs.Isolation
function calls.job(isolation, name, method, ...)
  local job = ev.jobs()[name] or error(("the host has no job '%s'"):format(name), 0)
  local result = job[method](job, ...)
  if method == "trigger" then
    table.insert(isolation.triggered, result)
    return #isolation.triggered
  end
  return result
end

---@param isolation evhost.jobs.Isolation
function calls.triggered(isolation, number, method)
  local task = isolation.triggered[number]
  return task[method](task)
end

---@param self evhost.jobs.Isolation
---@param name string
---@param ... any
local function answer(self, name, ...)
  self.process.channel:write(wire.encode(wire.pack(pcall(calls[name], self, ...))))
end

---What the process sends.
local messages = {}

---@param isolation evhost.jobs.Isolation
function messages.log(isolation, text)
  isolation.run:log(text)
end

function messages.secret(_, text)
  ev.secret(text)
end

---@param isolation evhost.jobs.Isolation
function messages.call(isolation, packed)
  answer(isolation, wire.unpack(packed))
end

---@param isolation evhost.jobs.Isolation
function messages.stopping(isolation)
  isolation.is_stopping = true
end

---@param isolation evhost.jobs.Isolation
function messages.ended(isolation, traceback, ...)
  if traceback ~= "" then
    runs.keep(isolation.run, (traceback:gsub("\n$", "")))
  end
  isolation.outcome = { ... }
end

---@param self evhost.jobs.Isolation
---@param briefing string
local function converse(self, briefing)
  local channel = self.process.channel
  -- The top level runs without standard output, or each run would print its banner again.
  internal.send_all(channel:getfd(), wire.encode "", STANDARD_OUTPUT)
  channel:write(briefing)
  for message in wire.read, channel do
    self.heard = self.heard + 1
    messages[message[1]](self, table.unpack(message, 2))
  end
end

---@param patience number
---@return boolean has_exited
function Isolation:await_exit(patience)
  return (ev.timeout(patience, self.process.wait, self.process))
end

---Takes all that the process has sent, unless the listener is stuck on an answer for it.
function Isolation:hear_out()
  repeat
    local heard = self.heard
  until ev.timeout(TO_ANSWER, self.listener.join, self.listener) or self.heard == heard
end

---A run that can wait is cancelled, as it would be in the host. One that is blocked gets no chance
---to go on, which SIGTERM would give it by ending what it is blocked in.
function Isolation:stop()
  local process = self.process
  internal.send_all(process.channel:getfd(), wire.encode "stop")
  if not self:await_exit(TO_ANSWER) and self.is_stopping then
    self:await_exit(TO_CLEAN_UP)
  end
  process:kill "SIGKILL"
  process:wait()
  self:hear_out()
end

function Isolation:__close()
  local _ <close>, process = self.listener, self.process
  if self.outcome and self.outcome[1] ~= "timeout" and self.has_exited then
    process.channel:close()
    internal.release_process(process)
  else
    local _ <close> = process
    ev.shield(self.stop, self)
  end
end

---@param job evhost.jobs.Job
---@param run evhost.jobs.Run
---@return string
local function briefing_for(job, run)
  local format = "return %q, %q, %q, %q, %q, %q, %q, %q, %q, %q"
  local deadline = job.timeout and ev.now() + job.timeout
  local line = debug.getinfo(job.body --[[@as function]], "S").linedefined
  -- stylua: ignore
  local facts = format:format(job.name, line, job.policy.zone, deadline, run.due,
    run.attempt, run.manual, ev.worker.id, ev.worker.count, internal.settings.log)
  return snapshot.message()
    .. wire.encode(facts, run._saved, snapshot.declaring(job.body --[[@as function]]))
end

---@param result evhost.ProcessResult
---@return string
local function cause_of_death(result)
  if result.signal then
    return "its process was killed by " .. result.signal
  end
  return ("its process exited with status %d before the run had ended"):format(result.code)
end

---Has the contract of `runs.execute_here`.
---@param job evhost.jobs.Job
---@param run evhost.jobs.Run
---@return "ok"|"failed"|"timeout" status
---@return string? problem
---@return string? state
function isolate.execute(job, run)
  local briefing = briefing_for(job, run)
  local process, problem = internal.start_process {
    argv = snapshot.command(job.name),
    env = { "NOTIFY_SOCKET" },
    stdin = false,
    stdout = false,
    stderr = io.stderr,
    channel = "pipe",
    kill_after = 0,
    is_kept = true,
  }
  if not process then
    return "failed", "cannot start its process: " .. problem
  end
  local self <close> =
    setmetatable({ run = run, process = process, triggered = {}, heard = 0 }, Isolation)
  self.listener = ev.spawn(converse, self, briefing)
  self.has_exited = self:await_exit(job.timeout or math.huge)
  if self.has_exited then
    self:hear_out()
  end
  local outcome = self.outcome
  if outcome and outcome[1] == "ok" then
    return "ok", nil, outcome[2]
  elseif outcome and outcome[1] == "failed" then
    return "failed", outcome[2]
  elseif outcome or not self.has_exited then
    return "timeout", ("timed out after %gs"):format(job.timeout)
  end
  return "failed", cause_of_death(process:wait())
end

return isolate
