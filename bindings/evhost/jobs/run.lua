-- The `run` that a job's function and hooks are given, and the execution of one attempt.
local Steps = require "evhost.jobs.steps"
local arguments = require "evhost.jobs.arguments"
local internal = require "evhost.internal"
local json = require "evhost.json"
local log = require "evhost.log"
local options = require "evhost.options"
local schedules = require "evhost.schedule"

local runs = {}

local ERROR_BYTES = 16 * 1024
local STATE_BYTES = 16 * 1024 * 1024

-- What tells a run's author nothing: the frames of evhost's own modules, and of their calls into C.
local OWN_FRAME = "\n\t[^\n]*/5%.4/evhost/[%l_/]+%.lua:%d+:[^\n]*"
local OWN_C_FRAME = "\n\t%[C%]: in %a+ '[%a.]*unsuspendable'"

---How an attempt or a pass has ended, besides its status.
---@class evhost.jobs.Outcome
---@field error? string
---@field state? string JSON
---@field result? string JSON
---@field delay? integer|false for a snooze, microseconds; false if it is not to be retried
---@field names? string[] the steps that a suspended run waits for
---@field output? evhost.storage.NewOutput

---@class evhost.jobs.Run: evhost.Run
---@field _job evhost.jobs.Job
---@field _source "schedule"|"manual"|"enqueued"
---@field _runner evhost.jobs.Runner|false false in a hook
---@field _saved? string the state that it began with, as JSON
---@field _payload? string JSON
---@field _used? integer microseconds that earlier passes have taken
---@field _resumption? evhost.jobs.Resumption
---@field _steps? evhost.jobs.Steps
---@field _ending? { status: evhost.JobStatus, outcome: evhost.jobs.Outcome }
local Run = {}

-- Most runs never look at their state, so it is decoded when first read, as the payload is.
local meta = {
  __name = "evhost.run",
  __index = function(run, key)
    if key == "state" then
      run.state = run._saved and json.decode(run._saved) or {}
    elseif key == "payload" and run._payload then
      run.payload = json.decode(run._payload)
    else
      return Run[key]
    end
    return rawget(run, key)
  end,
  __tostring = function(run)
    return ("run of job '%s' due %s, attempt %d"):format(run.name, run:date(), run.attempt)
  end,
}

---@param job evhost.jobs.Job
---@param id integer
---@param due number
---@param attempt integer
---@param source "schedule"|"manual"|"enqueued"
---@param saved? string
---@param payload? string
---@return evhost.jobs.Run
function runs.new(job, id, due, attempt, source, saved, payload)
  -- stylua: ignore
  local run = {
    name = job.name, id = id, due = due, attempt = attempt, manual = source == "manual", _job = job,
    _source = source, _runner = false,
  }
  if saved or payload then
    run._saved, run._payload = saved, payload
  end
  return setmetatable(run, meta)
end

---@param name string the job's
---@param text string
function runs.log_lines(name, text)
  local fields = { job = name }
  for line in (text .. "\n"):gmatch("([^\n]*)\n") do
    log.info(line, fields)
  end
end

---@param run evhost.jobs.Run
---@param traceback? string
function runs.keep_traceback(run, traceback)
  if traceback and traceback ~= "" then
    run:_keep((traceback:gsub(OWN_FRAME, ""):gsub(OWN_C_FRAME, "")))
  end
end

---Adds to the stored output, without logging. A failed `ev.exec` calls it too.
---@param text string
function Run:_keep(text)
  if self._runner then
    self._runner:keep((text:gsub("\n$", "")))
  end
end

---@param ... any
function Run:log(...)
  options.check_method("run:log", self, meta)
  local words = table.pack(...)
  for i = 1, words.n do
    words[i] = tostring(words[i])
  end
  local text = table.concat(words, " ")
  text = text:byte(-1) == 10 and text:sub(1, -2) or text
  if self._runner then
    return self._runner:log(text)
  end
  runs.log_lines(self.name, text)
end

---@param format? string
---@return string
function Run:date(format, ...)
  options.check_method("run:date", self, meta, ...)
  if format ~= nil and type(format) ~= "string" then
    error("run:date: the format must be a string, got " .. type(format), 2)
  end
  return assert(schedules.zone(self._job.policy.zone)):format(self.due, format)
end

---@param run evhost.jobs.Run
---@return evhost.jobs.Steps
function runs.steps_of(run)
  run._steps = run._steps or Steps.new(run)
  return run._steps
end

---Raises at the line that called the caller, if there is a problem.
---@param method string
---@param value any
---@param problem? string
---@return any
local function expect(method, value, problem)
  return problem and error(("run:%s: %s"):format(method, problem), 3) or value
end

function Run:step(name, fn, ...)
  options.check_method("run:step", self, meta)
  if not internal.is_callable(fn) then
    error("run:step: expected a function, got " .. type(fn), 2)
  end
  local steps = runs.steps_of(self)
  return steps:perform(name, expect("step", steps:reach(name, "step")), fn, ...)
end

function Run:sleep(name, duration, ...)
  options.check_method("run:sleep", self, meta, ...)
  local steps, message = runs.steps_of(self), { step_kind = "sleep" }
  expect("sleep", arguments.name("the name", name))
  message.delay = expect("sleep", arguments.duration("the duration", duration))
  message.position = expect("sleep", steps:reach(name, "sleep"))
  expect("sleep", steps:await(name, message))
end

function Run:receive(name, timeout, ...)
  options.check_method("run:receive", self, meta, ...)
  local steps, message = runs.steps_of(self), { step_kind = "receive" }
  message.delay = timeout ~= nil and expect("receive", arguments.duration("the timeout", timeout))
    or nil
  message.position = expect("receive", steps:reach(name, "receive"))
  return (expect("receive", steps:await(name, message)))
end

---@param run evhost.jobs.Run
---@param job any
---@param payload any
---@param given any
---@return evhost.scheduler.Call?
---@return string? problem
local function describe_call(run, job, payload, given)
  local name = type(job) == "table" and job.name or job
  if type(name) ~= "string" or not utf8.len(name) or name:find "%c" then
    return nil, "expected a job or its name, got " .. type(job)
  end
  local checked, bad_options = arguments.options(given, run._job.policy.zone, true)
  local text, bad_payload = arguments.json("the payload", payload)
  local call = checked
    and { job = name, payload = text, options = checked, waits = given.wait ~= false }
  return call, bad_options or bad_payload
end

function Run:call(name, job, payload, given, ...)
  options.check_method("run:call", self, meta, ...)
  local steps, message = runs.steps_of(self), { step_kind = "call" }
  message.call = expect("call", describe_call(self, job, payload, given == nil and {} or given))
  message.position = expect("call", steps:reach(name, "call"))
  return (expect("call", steps:await(name, message)))
end

---Ends the attempt at once, in a way that no pcall sees.
---@param run evhost.jobs.Run
---@param status evhost.JobStatus
---@param outcome evhost.jobs.Outcome
---@return any never
function runs.stop(run, status, outcome)
  run._ending = run._ending or { status = status, outcome = outcome }
  return internal.end_contain()
end

---@param run evhost.jobs.Run
---@return nil
---@return string? problem
local function check_inside(run)
  return nil, internal.contained() ~= run and Steps.OUTSIDE or nil
end

function Run:fail(message, ...)
  options.check_method("run:fail", self, meta, ...)
  expect("fail", check_inside(self))
  runs.stop(self, "failed", { error = runs.describe(message or "it gave up"), delay = false })
end

function Run:snooze(duration, ...)
  options.check_method("run:snooze", self, meta, ...)
  expect("snooze", check_inside(self))
  local delay = expect("snooze", arguments.duration("the duration", duration))
  runs.stop(self, "snoozed", { delay = delay })
end

---@param problem any
---@return string
local function put_in_words(problem)
  local text = tostring(problem)
  if type(problem) ~= "table" or not text:find "^table: " then
    return text
  elseif type(problem.message) == "string" then
    return problem.message
  end
  local encoded, fields = pcall(json.encode, problem, { invalid_utf8 = "replace" })
  return encoded and fields or text
end

---Any error value as text of a bounded length, with no secrets.
---@param problem any
---@return string
function runs.describe(problem)
  local converted, text = pcall(put_in_words, problem)
  text = converted and internal.mask(text) or "an error that cannot be shown"
  if #text <= ERROR_BYTES then
    return text
  end
  return text:sub(1, 1024) .. " ... " .. text:sub(-ERROR_BYTES):gsub("^[\x80-\xbf]+", "")
end

---@param state any
---@return string? text
---@return string? problem
local function encode_state(state)
  if type(state) ~= "table" then
    return nil, "it must be a table, and is a " .. type(state)
  end
  local encoded, text = pcall(json.encode, state)
  if encoded and #text > STATE_BYTES then
    return nil, ("it is over the limit of %d MiB"):format(STATE_BYTES >> 20)
  end
  return encoded and text or nil, not encoded and text or nil
end

---@param run evhost.jobs.Run one that has returned
---@return "ok"|"failed" status
---@return evhost.jobs.Outcome?
local function collect(run)
  local state, result = rawget(run, "state"), rawget(run, "result")
  if state == nil and result == nil then
    return "ok"
  end
  local outcome = {}
  local bad_state, bad_result
  if state ~= nil then
    outcome.state, bad_state = encode_state(state)
  end
  outcome.result, bad_result = arguments.json("run.result", result)
  if bad_state or bad_result then
    return "failed", { error = bad_result or ("cannot save run.state: " .. bad_state) }
  elseif outcome.state == run._saved then
    outcome.state = nil -- it was only read
  end
  return "ok", outcome
end

---What is left of the job's timeout. Time spent suspended does not count.
---@param job evhost.jobs.Job
---@param run evhost.jobs.Run
---@return number? seconds
function runs.time_left(job, run)
  return job.timeout and math.max(job.timeout - (run._used or 0) / 1e6, 1e-6)
end

---@param job evhost.jobs.Job
---@return "timeout"
---@return evhost.jobs.Outcome
function runs.timed_out(job)
  return "timeout", { error = ("timed out after %gs"):format(job.timeout) }
end

---Runs one pass in this process. Cancellation raises through it.
---@param job evhost.jobs.Job
---@param run evhost.jobs.Run
---@param timeout? number
---@return evhost.JobStatus|"suspended" status
---@return evhost.jobs.Outcome?
function runs.execute_here(job, run, timeout)
  local body = job.body
  local command = type(body) == "table" and require "evhost.jobs.command"
  local status, result, detail =
    internal.contain(timeout, command and command.run or body --[[@as function]], run)
  if status == "ok" and (result or not detail) then
    return collect(run)
  elseif status == "ok" then
    return "failed", { error = runs.describe(detail) }
  elseif status == "suspended" then
    return "suspended", { names = runs.steps_of(run):awaited() }
  elseif status == "ended" then
    return run._ending.status, run._ending.outcome
  elseif status == "timeout" then
    runs.keep_traceback(run, not command and result or nil)
    return runs.timed_out(job)
  elseif command then
    return "failed",
      {
        error = command.blame(body --[[@as table]], runs.describe(result)),
      }
  end
  runs.keep_traceback(run, detail)
  return "failed", { error = runs.describe(result) }
end

---Every attempt goes through here. `evhost.jobs.isolate` calls `execute_here` in a fresh process,
---on a `runs.new` made from this run's fields.
---@param job evhost.jobs.Job
---@param run evhost.jobs.Run
---@return evhost.JobStatus|"suspended" status
---@return evhost.jobs.Outcome?
function runs.execute(job, run)
  if job.isolate and not internal.is_virtual() then
    return require("evhost.jobs.isolate").execute(job, run)
  end
  return runs.execute_here(job, run, job.timeout and runs.time_left(job, run))
end

return runs
