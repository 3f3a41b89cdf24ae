-- The time fields of each dialect, by the dates that they give.
local schedule = require "evhost.schedule"
local times = require "evhost.crontab.times"

local utc = schedule.zone "UTC"

-- From Tuesday, 5 January 2027.
local function upcoming(text, dialect, count, format)
  local read = times.read(text, dialect, "a job")
  local cron, time, shown = assert(schedule.cron(assert(read.cron, read.problem))), 1799107200, {}
  for i = 1, count do
    time = cron:next(time, utc)
    shown[i] = utc:format(time, format or "%m-%d")
  end
  return table.concat(shown, " ")
end

describe("the day fields", function()
  for _, case in ipairs {
    { "user", "*/2 * FRI", "01-15 01-29" },
    { "user", "13 * 0-6", "01-06 01-07" },
    { "supercronic", "*/2 * FRI", "01-07 01-08 01-09 01-11" },
    { "supercronic", "7 * */3", "01-06 01-07 01-09 01-10" },
    { "supercronic", "? * FRI", "01-08 01-15" },
    { "supercronic", "5,* * FRI", "01-08 01-15" },
    { "supercronic", "*/10 * *", "01-11 01-21 01-31 02-01" },
    { "supercronic", "L * *", "01-31 02-28" },
    { "busybox", "*/2 * *", "01-06 01-08" },
    { "busybox", "*/10 * FRI", "01-08 01-10 01-15 01-20" },
    { "busybox", "13 * 0-6", "01-13 02-13" },
    { "busybox", "13 * 1-7", "01-13 02-13" },
    { "busybox", "*/1 * fri", "01-08 01-15" },
    { "busybox", "1-31 * fri", "01-06 01-07" },
    { "busybox", "30-3/2 * *", "01-30 02-02" },
    { "busybox", "9/2 * *", "01-09 02-09" },
    { "busybox", "* * fri-mon", "01-08 01-09 01-10 01-11 01-15" },
    { "busybox", "1 nov-feb/2 *", "11-01 01-01 11-01" },
  } do
    local dialect, fields, dates = table.unpack(case)
    it(("%s as %s"):format(fields, dialect), function()
      assert.equal(dates, upcoming("0 0 " .. fields, dialect, (#dates + 1) // 6))
    end)
  end
end)

describe("time fields", function()
  it("wrap as busybox, where a step after one value adds nothing", function()
    assert.equal("00:05 01:05 23:05", upcoming("5/10 23-1 * * *", "busybox", 3, "%R"))
  end)

  it("have a year as supercronic", function()
    assert.equal("2028-01-01", upcoming("0 0 1 1 * 2028", "supercronic", 1, "%F"))
    assert.equal("2030 30 2032 30", upcoming("30 0 0 1 1 * 2030/2", "supercronic", 2, "%Y %S"))
  end)

  it("may name a date that never comes", function()
    for _, dialect in ipairs { "user", "busybox", "supercronic" } do
      assert.same({ typed = "0 0 30 2 *" }, times.read("0 0 30 2 *", dialect, ""))
    end
  end)

  for _, case in ipairs {
    { "user", "0 22-2 * * *", "bad hour field '22-2': the range runs backwards" },
    { "supercronic", "0 0 * * FRI-MON", "the range runs backwards" },
    { "supercronic", "0 0 *,32 * 1", "bad day of month field" },
    { "supercronic", "~ * * * *", "bad minute field" },
    { "busybox", "0 0 * * 5-7", "expected 0 (Sunday) to 6" },
    { "busybox", "0 0 0 * *", "expected 1 to 31" },
    { "busybox", "0 0 L * *", "expected 1 to 31" },
    { "user", "50~70 * * * *", "bad minute field '50~70': expected LOW~HIGH" },
    { "user", "40~10 * * * *", "bad minute field" },
    { "user", "~/0 * * * *", "bad minute field" },
    { "user", "1~2~3 * * * *", "bad minute field" },
  } do
    local dialect, text, message = table.unpack(case)
    it(("refuse %s as %s"):format(text, dialect), function()
      assert.matches(message, times.read(text, dialect, "").problem, 1, true)
    end)
  end
end)

describe("a ~ range", function()
  local function outcomes(text, field)
    local seen, list = {}, {}
    for i = 1, 400 do
      seen[times.read(text, "user", "job " .. i).cron:match(("%S+ "):rep(field - 1) .. "(%S+)")] =
        true
    end
    for outcome in pairs(seen) do
      list[#list + 1] = outcome
    end
    table.sort(list, function(a, b)
      return tonumber(a:match "%d+") < tonumber(b:match "%d+")
    end)
    return table.concat(list, " ")
  end

  it("gives each of its values to some name", function()
    assert.equal("10 11 12 13", outcomes("10~13 * * * *", 1))
    assert.equal("21 22 23", outcomes("0 21~ * * *", 2))
    assert.equal("1 2 3 4 5", outcomes("0 0 * * Mon~FRI", 5))
    assert.equal("0-59/3 1-59/3 2-59/3", outcomes("~/3 * * * *", 1))
  end)

  it("chooses a day that every month has, if it can", function()
    assert.equal("27 28", outcomes("0 0 27~ * *", 3))
    assert.equal("30 31", outcomes("0 0 30~31 * *", 3))
  end)

  it("is the same for a name in every release", function()
    assert.equal("25 4,20 * * *", times.read("~ 1~5,20 * * *", "user", "backup").cron)
  end)
end)
