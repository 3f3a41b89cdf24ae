-- evhost next: the coming times of an expression, or of a script's jobs.
local ev = require "evhost"
local exit = require "evhost.cli.exit"
local internal = require "evhost.internal"
local output = require "evhost.cli.output"
local schedule = require "evhost.schedule"
local show = require "evhost.cli.show"
local sink = require "evhost.sink"
local source = require "evhost.cli.source"

local DEFAULT_COUNT = 5
local LARGEST_BATCH = 256

-- Under the shortest period, and over the rounding of a time in the far future.
local NUDGE = 0.0005

---@param option string
---@param value any
---@param problem? string
---@return any value
local function expect(option, value, problem)
  return value or exit.usage(option .. problem, "next")
end

---@param text? string
---@param zone evhost.Zone
---@return number
local function starting_time(text, zone)
  if not text or text == "now" then
    return ev.time()
  end
  -- Fewer bare digits are more likely a date, such as 20270328.
  local digits = text:match "^@(%d+)$" or #text >= 9 and #text <= 10 and text:match "^%d+$"
  return digits and tonumber(digits) or expect("--from: ", zone:parse(text))
end

---@param request evhost.cli.Request
---@param time number
---@param text string
---@param job? string
local function print_time(request, time, text, job)
  if request.json then
    return output.json { time = time, date = text, job = job }
  end
  local fraction = time % 1 >= NUDGE and ("  +%.3fs"):format(time % 1) or ""
  output.line(job and text .. "  " .. output.safe(job) .. fraction or text)
end

---@param text string as for a job's `cron`
---@param zone evhost.Zone
---@return fun(after: number): number?
local function read_expression(text, zone)
  local every = text:lower():match "^%s*@every%s+(.*)"
  if not every then
    local cron = expect("", schedule.cron(text))
    return function(after)
      return cron:next(after, zone)
    end
  end
  local period = expect("@every ", internal.duration(every))
  expect("@every ", period >= 2 * NUDGE, "needs a period of at least 1ms")
  return function(after)
    return ((after + NUDGE) // period + 1) * period
  end
end

---@param request evhost.cli.Request
---@param zone evhost.Zone
---@param time number?
local function of_expression(request, zone, time)
  local next_after = read_expression(request.script --[[@as string]], zone)
  if request.job then
    exit.usage(("unexpected argument '%s'"):format(request.job), "next")
  end
  for _ = 1, request.count or DEFAULT_COUNT do
    time = next_after(time --[[@as number]])
    if not time or time > show.END_OF_TIME then
      break
    end
    print_time(request, time, zone:format(time))
  end
end

---@class (private) evhost.cli.Upcoming
---@field job evhost.Job
---@field time number math.huge once there is no other
---@field batch? number[] times fetched ahead
---@field at? integer

---@param a evhost.cli.Upcoming
---@param b evhost.cli.Upcoming
---@return boolean
local function is_sooner(a, b)
  return a.time < b.time or a.time == b.time and a.job.name < b.job.name
end

---@param upcoming evhost.cli.Upcoming
local function advance(upcoming)
  local batch, at = upcoming.batch or {}, (upcoming.at or 0) + 1
  if at > #batch then
    local size = math.min(2 * #batch + 1, LARGEST_BATCH)
    batch, at = upcoming.job:next(size, upcoming.time + NUDGE), 1
  end
  upcoming.batch, upcoming.at, upcoming.time = batch, at, batch[at] or math.huge
end

---@param request evhost.cli.Request
---@param from number
---@return string? note
local function of_jobs(request, from)
  local queue, timeless = {}, {}
  local jobs = request.job and { [request.job] = source.job(request.job) } or ev.jobs()
  for name, job in pairs(jobs) do
    local time = job:next(1, request.from and from)[1]
    table.insert(time and queue or timeless, time and { job = job, time = time } or name)
  end
  table.sort(queue, is_sooner) -- which also makes it a heap
  local count = request.count or request.job and DEFAULT_COUNT
  for i = 1, count or #queue do
    local first = queue[count and 1 or i]
    if not first or first.time > show.END_OF_TIME then
      break
    end
    local job = first.job
    print_time(request, first.time, show.time(first.time, request.tz or job:zone()), job.name)
    if count then
      advance(first)
      sink(queue, is_sooner)
    end
  end
  table.sort(timeless)
  local note = "not listed, as they have no schedule, run at @reboot or their time has passed: "
  return timeless[1] and note .. table.concat(timeless, ", ")
    or not queue[1] and "no job is declared"
    or nil
end

---@param request evhost.cli.Request
---@param load function
return function(request, load)
  ev.mode = "next"
  output.begin()
  local zone = expect(request.tz and "--tz: " or "", schedule.zone(request.tz))
  local from = starting_time(request.from, zone)
  if request.script and not source.is_script(request.script) then
    of_expression(request, zone, from)
    return output.finish()
  end
  source.inspect(load, function(problem)
    if problem then
      exit.failure(problem)
    elseif not internal.is_exiting() then
      output.finish(of_jobs(request, from))
    end
  end)
end
