-- Random expressions against a scan of every minute, which shares no code with the matcher: it
-- judges each date by the documented rules, and asks the zone for each minute's offset.
local schedule = require "evhost.schedule"

local DAY = 86400
local random = math.random

local function wall_clock(zone, time)
  local sign, hours, minutes = zone:format(time, "%z"):match "(.)(%d%d)(%d%d)"
  return time + (sign == "-" and -1 or 1) * (hours * 3600 + minutes * 60)
end

local dates = setmetatable({}, {
  __index = function(cache, day)
    cache[day] = os.date("!*t", day * DAY)
    cache[day].number = day
    return cache[day]
  end,
})

local function in_month(date, days_later)
  return dates[date.number + days_later].month == date.month
end

local function is_workday(date, days_later)
  return in_month(date, days_later) and dates[date.number + days_later].wday % 7 > 1
end

local function is_nearest_workday(date, day)
  local to_day = day - date.day
  for _, step in ipairs(in_month(date, to_day) and { 0, -1, 1, -2, 2 } or {}) do
    if is_workday(date, to_day + step) then
      return to_day + step == 0
    end
  end
  return false
end

-- Each maker gives a field's text and a test, drawn so as often to hit the value `near`.
local function plain(least, most, near)
  local first = math.max(least, math.min(most, near + random(-1, 1)))
  local last, step = random(first, most), random(most // 2)
  local text, from, to, by = table.unpack(({
    { "*", least, most, 1 },
    { "*/" .. step, least, most, step },
    { tostring(first), first, first, 1 },
    { first .. "-" .. last, first, last, 1 },
    { first .. "/" .. step, first, most, step },
    { first .. "," .. last, first, last, math.max(1, last - first) },
  })[random(6)])
  return text,
    function(value)
      return value >= from and value <= to and (value - from) % by == 0
    end
end

local function day_of_month(near)
  local text, test = plain(1, 31, near.day)
  local form = random(8)
  text = ({ "L", "LW", near.day .. "W" })[form] or text
  return text,
    function(date)
      if form == 1 then
        return not in_month(date, 1)
      elseif form == 2 then
        local more = is_workday(date, 1) or is_workday(date, 2) or is_workday(date, 3)
        return is_workday(date, 0) and not more
      elseif form == 3 then
        return is_nearest_workday(date, near.day)
      end
      return test(date.day)
    end
end

local function day_of_week(near)
  local text, test = plain(0, 6, near.wday - 1)
  local form, week = random(6), random(5)
  local suffix = ({ "L", "#" .. week })[form] or ""
  text = text:gsub(",", suffix .. ",") .. suffix
  return text,
    function(date)
      return test(date.wday - 1)
        and (form ~= 1 or not in_month(date, 7))
        and (form ~= 2 or (date.day + 6) // 7 == week)
    end
end

local function random_job(wall)
  local near = dates[wall // DAY]
  local minute_text, minute = plain(0, 59, 15 * random(0, 3))
  local hour_text, hour = plain(0, 23, wall % DAY // 3600)
  local day_text, day = day_of_month(near)
  local month_text, month = plain(1, 12, near.month)
  local weekday_text, weekday = day_of_week(near)
  local both = day_text:find "^%*" or weekday_text:find "^%*"
  return {
    text = table.concat({ minute_text, hour_text, day_text, month_text, weekday_text }, " "),
    starred = minute_text:find "^%*" or hour_text:find "^%*",
    matches = function(at)
      local date = dates[at // DAY]
      if not (minute(at // 60 % 60) and hour(at % DAY // 3600) and month(date.month)) then
        return false
      elseif both then
        return day(date) and weekday(date)
      end
      return day(date) or weekday(date)
    end,
  }
end

-- `walls` has the wall clock of each minute after `start`.
local function scan(job, start, walls)
  local runs, latest = {}, walls[1] - 60
  for i, wall in ipairs(walls) do
    for at = job.starred and wall or latest + 60, wall, 60 do
      if job.matches(at) then
        runs[#runs + 1] = start + 60 * i
        break
      end
    end
    latest = math.max(latest, wall)
  end
  return runs
end

local function compare(job, zone, start, walls)
  local context = ("'%s' in %s after %d"):format(job.text, zone:name(), start)
  local runs, finish = scan(job, start, walls), start + 60 * #walls
  local cron, problem = schedule.cron(job.text)
  if not cron then
    assert(#runs == 0 and problem:find "never matches", context)
    return 0
  end
  local previous = start
  for _, run in ipairs(runs) do
    assert(cron:next(previous, zone) == run, context)
    assert(cron:next(random(previous, run - 1), zone) == run, context)
    previous = run
  end
  assert((cron:next(previous, zone) or math.huge) > finish, context)

  local after, upto, count, last = random(start, finish), random(start, finish), 0, nil
  for _, run in ipairs(runs) do
    if run > after and run <= upto then
      count, last = count + 1, run
    end
  end
  assert.same({ count, last }, { cron:count(after, upto, zone) }, context)
  assert.same({ #runs, runs[#runs] }, { cron:count(start, finish, zone) }, context)
  return #runs
end

local function check_window(zone, centre, reach, jobs)
  local start, walls, runs = centre - reach, {}, 0
  for i = 1, 2 * reach // 60 do
    walls[i] = wall_clock(zone, start + 60 * i)
  end
  for _ = 1, jobs do
    runs = runs + compare(random_job(wall_clock(zone, centre - 1)), zone, start, walls)
  end
  return runs
end

-- The end of each hour of a year in which the offset changes.
local function changes(zone, year)
  local found, first = {}, zone:parse(year .. "-01-01 00:00Z") - DAY
  for day = first, first + 365 * DAY, DAY do
    if zone:format(day, "%z") ~= zone:format(day + DAY, "%z") then
      local hour = day
      repeat
        hour = hour + 3600
      until zone:format(hour, "%z") ~= zone:format(day, "%z")
      found[#found + 1] = hour
    end
  end
  return found
end

describe("cron, against a scan of every minute,", function()
  before_each(function()
    math.randomseed(tonumber(os.getenv "SEED") or 1)
  end)

  local years = { 2027, 2037, 2038, 2100, 2437, 2438, 9000 }
  for name, zone_years in pairs {
    ["Australia/Lord_Howe"] = years,
    ["Europe/Dublin"] = years,
    ["America/Santiago"] = years,
    ["Antarctica/Troll"] = years,
    ["America/Nuuk"] = { 2023, 2040 },
    ["Africa/Casablanca"] = { 2019, 2024 },
    ["Asia/Kathmandu"] = { 1986 },
    ["Pacific/Apia"] = { 2011 },
  } do
    it("agrees around the clock changes of " .. name, function()
      local zone, runs = assert(schedule.zone(name)), 0
      for _, year in ipairs(zone_years) do
        for _, change in ipairs(changes(zone, year)) do
          runs = runs + check_window(zone, change, 8 * 3600, 40)
        end
      end
      assert.is_true(runs > 100)
    end)
  end

  it("agrees over forty days", function()
    local zone = assert(schedule.zone "Asia/Kathmandu")
    assert.is_true(check_window(zone, zone:parse "2040-02-20", 20 * DAY, 20) > 100)
  end)
end)
