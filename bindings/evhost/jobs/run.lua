-- The `run` that a job's function and hooks are given, and the execution of one attempt.
local ev = require "evhost"
local internal = require "evhost.internal"
local json = require "evhost.json"
local log = require "evhost.log"
local schedules = require "evhost.schedule"

local runs = {}

local OUTPUT_BYTES = 16 * 1024
local STATE_BYTES = 16 * 1024 * 1024

-- What tells a run's author nothing: the frames below the run, and those of evhost's own modules.
local FRAMES_BELOW = "\n\t%[C%]: in %a+ '[%a.]*contain'\n\t[^\n]*evhost/jobs/run%.lua:.*"
local OWN_FRAME = "\n\t[^\n]*/5%.4/evhost/[%l_/]+%.lua:%d+:[^\n]*"

---@class evhost.jobs.Run: evhost.Run
---@field _job evhost.jobs.Job
---@field _saved string the state that it began with, as JSON, or ""
---@field _lines? { size: integer, [integer]: string }
---@field _on_output? fun(run: evhost.jobs.Run) called after each `log`
local Run = {}

-- Most runs never look at their state, so it is decoded when first read.
local meta = {
  __name = "evhost.run",
  __index = function(run, key)
    if key ~= "state" then
      return Run[key]
    end
    run.state = run._saved == "" and {} or json.decode(run._saved)
    return run.state
  end,
  __tostring = function(run)
    return ("run of job '%s' due %s, attempt %d"):format(run.name, run:date(), run.attempt)
  end,
}

---@param job evhost.jobs.Job
---@param due number
---@param attempt integer
---@param manual boolean
---@param saved string
---@return evhost.jobs.Run
function runs.new(job, due, attempt, manual, saved)
  local run =
    { name = job.name, due = due, attempt = attempt, manual = manual, _job = job, _saved = saved }
  return setmetatable(run, meta)
end

---The end of a text, from the start of a character.
---@param text string
---@return string
local function tail(text)
  return #text <= OUTPUT_BYTES and text or text:sub(-OUTPUT_BYTES):gsub("^[\x80-\xbf]+", "")
end

---Adds to the output that is stored, without logging it.
---@param run evhost.jobs.Run
---@param text string
function runs.keep(run, text)
  local lines = run._lines or { size = 0 }
  lines[#lines + 1], lines.size = tail(text) .. "\n", lines.size + #text + 1
  if lines.size > 2 * OUTPUT_BYTES then
    lines = { size = OUTPUT_BYTES, tail(table.concat(lines)) }
  end
  run._lines = lines
end

---@param run evhost.jobs.Run
---@return string? output the end of what it has logged
function runs.output(run)
  return run._lines and tail(table.concat(run._lines))
end

---@param self any
---@param method string
local function check_self(self, method)
  if getmetatable(self) ~= meta then
    error(("call it as run:%s(...), with a colon"):format(method), 3)
  end
end

---@param ... any
function Run:log(...)
  check_self(self, "log")
  local words = table.pack(...)
  for i = 1, words.n do
    words[i] = tostring(words[i])
  end
  local text, fields = table.concat(words, " "):gsub("\n$", ""), { job = self.name }
  for line in (text .. "\n"):gmatch("([^\n]*)\n") do
    log.info(line, fields)
  end
  runs.keep(self, text)
  if self._on_output then
    self:_on_output()
  end
end

---@param format? string
---@return string
function Run:date(format)
  check_self(self, "date")
  if format ~= nil and type(format) ~= "string" then
    error("run:date: the format must be a string, got " .. type(format), 2)
  end
  return assert(schedules.zone(self._job.policy.zone)):format(self.due, format)
end

---`run.state` as JSON, or nil if the run never touched it. Raises if it cannot be saved.
---@param run evhost.jobs.Run
---@return string?
function runs.encode_state(run)
  local state = rawget(run, "state")
  if state == nil then
    return nil
  elseif type(state) ~= "table" then
    error("it must be a table, and is a " .. type(state), 0)
  end
  local encoded, text = pcall(json.encode, state) -- from here, its error would name this line
  if not encoded then
    error(text, 0)
  elseif #text > STATE_BYTES then
    error(("it is over the limit of %d MiB"):format(STATE_BYTES >> 20), 0)
  end
  return text
end

---@param run evhost.jobs.Run
---@return evhost.ExecResult? result
---@return string? message
local function run_command(run)
  local function on_line(line)
    run:log(line)
  end
  local request = { stdout = on_line, stderr = on_line }
  for key, value in
    pairs(run._job.body --[[@as table]])
  do
    request[key] = value
  end
  -- As a tail call, its errors name no line of this file.
  return ev.exec(request)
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

---Any error value as text of a bounded length.
---@param problem any
---@return string
function runs.describe(problem)
  local converted, text = pcall(put_in_words, problem)
  text = converted and text or "an error that cannot be shown"
  return #text <= OUTPUT_BYTES and text or text:sub(1, 1024) .. " ... " .. tail(text)
end

---That a shell has failed says nothing of what it was told to run.
---@param command table
---@param problem string
---@return string
local function blame_command(command, problem)
  local shell = command[2] == "-c" and ("'%s' "):format(command[1])
  local is_blamed = shell and problem:sub(1, #shell) == shell
  return is_blamed and "the command " .. problem:sub(#shell + 1) or problem
end

---Runs one attempt in this process, in the calling task. Cancellation raises through it.
---@param job evhost.jobs.Job
---@param run evhost.jobs.Run
---@return "ok"|"failed"|"timeout" status
---@return string? problem
---@return string? state the JSON to save, if there is any
function runs.execute_here(job, run)
  local body = type(job.body) == "function" and job.body or run_command ---@cast body function
  local status, result, detail = internal.contain(job.timeout, body, run)
  if status == "timeout" then
    return "timeout", ("timed out after %gs"):format(job.timeout)
  elseif status == "failed" and body == run_command then
    return "failed", blame_command(job.body --[[@as table]], runs.describe(result))
  elseif status == "failed" then
    if detail then
      runs.keep(run, (detail:gsub(FRAMES_BELOW, ""):gsub(OWN_FRAME, "")))
    end
    return "failed", runs.describe(result)
  elseif detail and not result then
    return "failed", runs.describe(detail)
  elseif rawget(run, "state") == nil then
    return "ok"
  end
  local encoded, state = pcall(runs.encode_state, run)
  if not encoded then
    return "failed", "cannot save run.state: " .. runs.describe(state)
  end
  return "ok", nil, state
end

---Every attempt goes through here. `evhost.jobs.isolate` has the contract of `execute_here`, which
---it calls in a fresh process, on a `runs.new` made from this run's fields.
---@param job evhost.jobs.Job
---@param run evhost.jobs.Run
---@return "ok"|"failed"|"timeout" status
---@return string? problem
---@return string? state
function runs.execute(job, run)
  if job.isolate and not internal.is_virtual() then
    return require("evhost.jobs.isolate").execute(job, run)
  end
  return runs.execute_here(job, run)
end

return runs
