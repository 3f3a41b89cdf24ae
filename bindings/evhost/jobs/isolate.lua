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
---@field attempt evhost.jobs.Attempt
---@field outbox evhost.Channel
---@field answering table<evhost.Task, true>
---@field status? evhost.JobStatus|"suspended"
---@field outcome? evhost.jobs.Outcome
local Isolation = {}
Isolation.__index = Isolation

---What the run asks of its host, which alone has the state open.
local calls = {}

---@param isolation evhost.jobs.Isolation
---@param method "read"|"write_value"
function calls.engine(isolation, method, request)
  local engine = isolation.run._job.engine
  return engine[method](engine, request)
end

---@param name "enqueue"|"publish"
function calls.ev(_, name, ...)
  return ev[name](...)
end

---@param isolation evhost.jobs.Isolation
function calls.ask(isolation, message)
  message.error = message.error and internal.mask(message.error) -- the host knows more secrets
  return isolation.attempt:ask(message)
end

---@param isolation evhost.jobs.Isolation
function calls.job(isolation, name, method, ...)
  local job = isolation.run._job.engine:find(name)
    or error(("the host has no job '%s'"):format(name), 0)
  if method ~= "trigger" then
    return job[method](job, ...)
  end
  table.insert(isolation.triggered, job:trigger(...))
  return #isolation.triggered
end

---@param isolation evhost.jobs.Isolation
function calls.triggered(isolation, number, method, ...)
  local task = isolation.triggered[number]
  return task[method](task, ...)
end

---Sends one of the `handlers` of evhost.jobs.isolate.remote, in order, and never waits.
---@param ... any
function Isolation:send(...)
  self.outbox:send(wire.encode(wire.pack(...)))
end

---@param self evhost.jobs.Isolation
---@param ticket integer|false false if the process does not wait for an answer
---@param name string
---@param ... any
local function answer(self, ticket, name, ...)
  local results = table.pack(pcall(calls[name], self, ...))
  if not results[1] then
    results[2] = tostring(results[2]):gsub("^[^\n]-/evhost/jobs/isolate%.lua:%d+: ", "")
  end
  if ticket then
    self:send("answer", ticket, table.unpack(results, 1, results.n))
  end
end

---What the process sends.
local messages = {}

---@param isolation evhost.jobs.Isolation
function messages.log(isolation, text)
  isolation.attempt:log(text)
end

---@param isolation evhost.jobs.Isolation
function messages.keep(isolation, text)
  isolation.attempt:keep(text)
end

function messages.secret(_, text)
  ev.secret(text)
end

---The call begins before the next message is read, so a step is saved before its run is reported.
---@param isolation evhost.jobs.Isolation
function messages.call(isolation, packed)
  local task = internal.hide(ev.spawn(answer, isolation, wire.unpack(packed)))
  isolation.answering[task] = true
  ev.sleep(0)
end

---@param isolation evhost.jobs.Isolation
function messages.stopping(isolation)
  isolation.is_stopping = true
end

---@param isolation evhost.jobs.Isolation
function messages.ended(isolation, packed)
  local status, outcome = wire.unpack(packed)
  isolation.status, isolation.outcome = status, outcome
  if outcome and outcome.error then
    outcome.error = internal.mask(outcome.error)
  end
end

---@param self evhost.jobs.Isolation
local function deliver(self)
  for bytes in self.outbox.recv, self.outbox do
    self.process.channel:write(bytes)
  end
end

---@param self evhost.jobs.Isolation
---@param briefing string
local function converse(self, briefing)
  local channel = self.process.channel
  -- The top level runs without standard output, or each run would print its banner again.
  internal.send_all(channel:getfd(), wire.encode "", STANDARD_OUTPUT)
  channel:write(briefing)
  local _ <close> = internal.hide(ev.spawn(deliver, self))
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

---Takes all that the process has sent, unless something that it left running holds the channel.
function Isolation:hear_out()
  repeat
    local heard = self.heard
  until ev.timeout(TO_ANSWER, self.listener.join, self.listener) or self.heard == heard
end

---A run that can wait is cancelled, as it would be in the host. One that is blocked gets no chance
---to go on, which SIGTERM would give it by ending what it is blocked in.
function Isolation:stop()
  local process = self.process
  self:send "stop"
  if not self:await_exit(TO_ANSWER) and self.is_stopping then
    self:await_exit(TO_CLEAN_UP)
  end
  process:kill "SIGKILL"
  process:wait()
  self:hear_out()
end

function Isolation:__close()
  local _ <close>, process = self.listener, self.process
  if self.status and self.status ~= "timeout" and self.has_exited then
    process.channel:close()
    internal.release_process(process)
  else
    local _ <close> = process
    ev.shield(self.stop, self)
  end
  for task in pairs(self.answering) do
    task:cancel()
  end
end

---@param job evhost.jobs.Job
---@param run evhost.jobs.Run
---@return string
local function briefing_for(job, run)
  local left, resumption = runs.time_left(job, run), run._resumption or {}
  resumption.steps = runs.steps_of(run).saved
  ---@class evhost.jobs.Briefing
  local facts = {
    job = { name = job.name, policy = { zone = job.policy.zone }, timeout = job.timeout },
    line = debug.getinfo(job.body --[[@as function]], "S").linedefined,
    declaring = snapshot.declaring(job.body --[[@as function]]),
    deadline = left and ev.now() + left,
    run = { run.id, run.due, run.attempt, run._source, run._saved or false, run._payload or false },
    resumption = resumption,
    is_leaving = assert(run._runner):is_leaving(),
    worker = ev.worker,
    log = internal.settings.log,
  }
  return snapshot.message() .. wire.encode(wire.pack(facts))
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
---@return evhost.JobStatus|"suspended" status
---@return evhost.jobs.Outcome?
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
    return "failed", { error = "cannot start its process: " .. problem }
  end
  local attempt = run._runner --[[@as evhost.jobs.Attempt]]
  -- stylua: ignore
  local self <close> = setmetatable({
    run = run, attempt = attempt, process = process, triggered = {}, heard = 0,
    outbox = ev.channel(math.maxinteger), answering = setmetatable({}, { __mode = "k" }),
  }, Isolation)
  attempt.isolation, self.listener = self, ev.spawn(converse, self, briefing)
  self.has_exited = self:await_exit(runs.time_left(job, run) or math.huge)
  if self.has_exited then
    self:hear_out()
  end
  if self.status then
    return self.status, self.outcome
  elseif not self.has_exited then
    return runs.timed_out(job)
  end
  return "failed", { error = cause_of_death(process:wait()) }
end

return isolate
