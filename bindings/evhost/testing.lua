-- Runs code on a virtual clock, so that specs of timers and schedules take no real time.
local ev = require "evhost"
local internal = require "evhost.internal"
local options = require "evhost.options"

local testing = {}

---@param outcome "ok"|"failed"
---@param ... any the results, or the error
---@return any ...
local function unwrap(outcome, ...)
  if outcome ~= "ok" then
    error((...), 0)
  end
  return ...
end

---@param news "leave_virtual"|"clock_stepped"
---@param ... any
local function tell_jobs(news, ...)
  if internal.jobs then
    internal.jobs[news](...)
  end
end

---Raises at the line that called the caller.
---@param what string
---@param time any
---@return number
local function unix_time(what, time)
  if type(time) == "string" then
    local zone, problem = require("evhost.schedule").zone()
    if zone then
      time, problem = zone:parse(time)
    end
    return problem and error(what .. ": " .. problem, 3) or time
  elseif not (type(time) == "number" and math.abs(time) < math.huge) then
    error(what .. " must be a Unix time or a date-time, got " .. tostring(time), 3)
  end
  return time
end

---Stands in for the `ev.run()` at the end of a script under test: the loop is already running.
---@param mode? string
---@return boolean
local function already_running(mode)
  if mode ~= nil and mode ~= "default" then
    error("ev.run takes no mode inside testing.run; let time pass with ev.sleep", 2)
  end
  return true
end

---Runs `fn` as a task, on a clock that jumps to the next deadline whenever all is idle. Then
---cancels all that `fn` left, and returns its results or raises the first uncaught error.
---@param fn fun(): ...
---@param settings? {start: (number|string)?} where the wall clock starts; by default, now
---@return any ...
function testing.run(fn, settings, ...)
  options.check_extra("testing.run", ...)
  if type(fn) ~= "function" then
    error("testing.run: fn must be a function, got " .. type(fn), 2)
  end
  options.check("testing.run", settings or {}, { start = "number|string" })
  local start = settings and settings.start or math.floor(ev.time())
  start = unix_time("testing.run: option 'start'", start)
  internal.enter_virtual()
  internal.set_time(start)
  local outer_handler, run = ev.on_error(nil), ev.run
  rawset(ev, "run", already_running)
  local _ <close> = setmetatable({}, {
    __close = function()
      rawset(ev, "run", run)
      tell_jobs("leave_virtual")
      ev.on_error(outer_handler)
      internal.leave_virtual()
    end,
  })
  return unwrap(internal.contain_test(fn))
end

---Steps the virtual wall clock, as NTP or an operator would. `ev.now()` is not affected.
---@param time number|string a Unix time or a date-time
function testing.set_time(time, ...)
  options.check_extra("testing.set_time", ...)
  if not internal.is_virtual() then
    error("testing.set_time works only inside testing.run", 2)
  end
  internal.set_time(unix_time("testing.set_time: time", time))
  tell_jobs("clock_stepped")
end

---Plays a crash and a fresh start on the same state. Attempts in progress end with nothing more
---stored, and jobs and listeners are forgotten. Then `fn` is called, to declare them again.
---@param fn? fun(): ...
---@return any ... what `fn` returns
function testing.restart(fn, ...)
  options.check_extra("testing.restart", ...)
  if not internal.is_virtual() then
    error("testing.restart works only inside testing.run", 2)
  elseif fn ~= nil and type(fn) ~= "function" then
    error("testing.restart: fn must be a function, got " .. type(fn), 2)
  elseif internal.contained() then
    error("testing.restart cannot be called by a run, which it would end", 2)
  end
  tell_jobs("leave_virtual", true)
  if fn then
    return fn()
  end
end

return testing
