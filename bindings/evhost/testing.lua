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
local function tell_jobs(news)
  if internal.jobs then
    internal.jobs[news]()
  end
end

---@param time any
---@return boolean
local function is_unix_time(time)
  return type(time) == "number" and math.abs(time) < math.huge
end

---Runs `fn` as a task, on a clock that jumps to the next deadline whenever all is idle. Then
---cancels all that `fn` left, and returns its results or raises the first uncaught error.
---@param fn fun(): ...
---@param settings? {start: number?} the Unix time at which the wall clock starts; by default, now
---@return any ...
function testing.run(fn, settings)
  if type(fn) ~= "function" then
    error("testing.run: fn must be a function, got " .. type(fn), 2)
  end
  options.check("testing.run", settings or {}, { start = "number" })
  local start = settings and settings.start or math.floor(ev.time())
  if not is_unix_time(start) then
    error("testing.run: option 'start' must be a Unix time", 2)
  end
  internal.enter_virtual()
  internal.set_time(start)
  local outer_handler = ev.on_error(nil)
  local _ <close> = setmetatable({}, {
    __close = function()
      tell_jobs("leave_virtual")
      ev.on_error(outer_handler)
      internal.leave_virtual()
    end,
  })
  return unwrap(internal.contain_test(fn))
end

---Steps the virtual wall clock, as NTP or an operator would. `ev.now()` is not affected.
---@param time number Unix time
function testing.set_time(time)
  if not internal.is_virtual() then
    error("testing.set_time works only inside testing.run", 2)
  elseif not is_unix_time(time) then
    error("testing.set_time: time must be a Unix time, got " .. tostring(time), 2)
  end
  internal.set_time(time)
  tell_jobs("clock_stepped")
end

return testing
