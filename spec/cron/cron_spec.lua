local schedule = require "evhost.schedule"

local utc = assert(schedule.zone "UTC")

local function upcoming(expression, zone_name, from, count)
  local cron, zone = assert(schedule.cron(expression)), assert(schedule.zone(zone_name))
  local time, times = assert(zone:parse(from)), {}
  for i = 1, count do
    time = cron:next(time, zone)
    times[i] = zone:format(time, "%F %R%z")
  end
  return times
end

describe("cron expressions", function()
  for expression, dates in pairs {
    ["0 0 L * *"] = "01-31 02-28 03-31",
    ["0 0 L-2 * *"] = "01-29 02-26 03-29",
    ["0 0 l-30,L-0 * *"] = "01-31 02-28 03-01 03-31 04-30",
    ["0 0 * * FRI-MON"] = "01-02 01-03 01-04 01-08",
    ["0 0 * * 5-2/2"] = "01-03 01-05 01-08",
    ["0 0 30-2 * *"] = "01-02 01-30 01-31 02-01 02-02 03-01",
    ["0 0 2 nov-feb *"] = "01-02 02-02 11-02 12-02",
    ["0 0 0 2 * * *"] = "01-02 02-02",
    ["0 0 LW * *"] = "01-29 02-26 03-31",
    ["0 0 1W 5,8 *"] = "05-03 08-02",
    ["0 0 31W * *"] = "01-29 03-31 05-31 07-30",
    ["0 0 * * 5L"] = "01-29 02-26",
    ["0 0 * * fri#L"] = "01-29 02-26",
    ["0 0 * * 2#3"] = "01-19 02-16",
    ["0 0 * * MON#5"] = "03-29 05-31",
    ["0 0 5/10 * ?"] = "01-05 01-15 01-25 02-05",
    ["0 0 * * 7"] = "01-03 01-10",
    ["0 0 * * Saturday-sun"] = "01-02 01-03 01-09",
    ["0 0 * * 7-1"] = "01-03 01-04 01-10",
    ["0 0 1 mar-SEP/3 *"] = "03-01 06-01 09-01",
    ["0 0 13 * FRI"] = "01-08 01-13 01-15",
    ["0 0 */2 * FRI"] = "01-15 01-29",
    ["0 0 1-7 * */7"] = "01-03 02-07",
    [" \t0  0\t2 * * \r\n"] = "01-02 02-02",
    ["@Weekly "] = "01-03 01-10",
    ["@monthly"] = "02-01 03-01",
    ["@midnight"] = "01-02 01-03",
  } do
    it(("reads %q"):format(expression), function()
      local expected = {}
      for date in dates:gmatch "%S+" do
        expected[#expected + 1] = "2027-" .. date .. " 00:00+0000"
      end
      assert.same(expected, upcoming(expression, "UTC", "2027-01-01", #expected))
    end)
  end

  for expression, message in pairs {
    [""] = "expected 5 fields",
    ["* * * *"] = "got 4",
    ["* * * * * * * *"] = "got 8",
    ["60 * * * * *"] = "bad second field '60': expected 0 to 59",
    ["60 * * * *"] = "bad minute field '60'",
    ["99999999999999999999 * * * *"] = "bad minute field",
    ["1,,2 * * * *"] = "bad minute field",
    ["*/0 * * * *"] = "bad minute field '*/0': a step",
    ["*-5 * * * *"] = "unexpected '-5'",
    ["* 24 * * *"] = "bad hour field",
    ["* * L-31 * *"] = "expected 0 to 30 after 'L-'",
    ["0 0 0 * * * 2030-2028"] = "bad year field '2030-2028': the range runs backwards",
    ["0 0 0 * * * 28"] = "bad year field '28': expected 1970 to 2099",
    ["0 0 0 29 2 * 2027"] = "never matches",
    ["* L * * *"] = "bad hour field",
    ["* * 0 * *"] = "bad day of month field",
    ["* * 1-5W * *"] = "W follows a single day",
    ["* * * 13 *"] = "bad month field",
    ["* * * mon *"] = "bad month field",
    ["* * * * 8"] = "bad day of week field",
    ["* * * * 1#6"] = "bad day of week field",
    ["* * * * 1\u{2013}5"] = [[unexpected '\xe2\x80\x935']],
    ["* * * * 1\0\27"] = [['1\x00\x1b']],
    ["0 0 30 2 *"] = "bad day of month field '30': it never matches",
    ["0 0 31W 4,6 *"] = "never matches",
    ["0 0 */31 * 1#2"] = "never matches",
    ["@reboot"] = "names no times",
    ["@daily 5"] = "names no times",
  } do
    it(("refuses %q"):format(expression), function()
      local cron, problem = schedule.cron(expression)
      assert.is_nil(cron)
      assert.matches(message, problem, 1, true)
    end)
  end

  it("wraps a range of hours, and steps on across midnight", function()
    local function hours(field)
      local times = upcoming("0 " .. field .. " * * *", "UTC", "2027-01-01 12:00", 5)
      return (table.concat(times, " "):gsub("%S+ (%d%d):%S+", "%1"))
    end
    assert.equal("22 23 00 01 02", hours "22-2")
    assert.equal("21 23 01 03 21", hours "21-3/2")
  end)

  it("keeps to its years, and ends with them", function()
    local cron, berlin = schedule.cron "0 0 0 1 1 * 2028,2090/9", schedule.zone "Europe/Berlin"
    assert.equal(berlin:parse "2028-01-01", cron:next(-math.huge, berlin))
    assert.equal(berlin:parse "2090-01-01", cron:next(berlin:parse "2028-01-01", berlin))
    assert.is_nil(cron:next(berlin:parse "2099-01-01", berlin))
    assert.same({ 3, berlin:parse "2099-01-01" }, { cron:count(0, math.huge, berlin) })
  end)

  it("tells a date that never comes from a mistake", function()
    assert.equal("never", select(3, schedule.cron "0 0 30 2 *"))
    assert.is_nil((select(3, schedule.cron "0 0 32 2 *")))
  end)

  it("crosses 2100, which is no leap year", function()
    assert.same({ "2104-02-29 00:00+0000" }, upcoming("0 0 29 2 *", "UTC", "2096-03-01", 1))
    assert.same({ "2128-02-29 00:00+0000" }, upcoming("0 0 * 2 0#5", "UTC", "2088-03-01", 1))
  end)

  it("takes any number as a time, and gives integers strictly after it", function()
    local cron = schedule.cron "* * * * * *"
    assert.equal("11", tostring(cron:next(10.9, utc)))
    assert.equal(11, cron:next(10, utc))
    assert.equal(-1, cron:next(-1.5, utc))
    assert.equal(utc:parse "0001-01-01", cron:next(-math.huge, utc))
    assert.is_nil(cron:next(math.maxinteger, utc))
    assert.is_nil(cron:next(utc:parse "9999-12-31 23:59:59", utc))
  end)

  it("raises on a wrong argument", function()
    local cron = schedule.cron "@daily"
    assert.error_matches(function()
      cron:next(0 / 0, utc)
    end, "#1 to 'next' %(time is NaN")
    assert.error_matches(function()
      cron:next(0, "UTC")
    end, "evhost.zone expected, got string")
    assert.error_matches(function()
      cron.next(utc, 0, cron)
    end, "evhost.cron expected, got evhost.zone")
    assert.error_matches(function()
      schedule.cron("@daily", "UTC")
    end, "#2 to 'cron' %(too many arguments")
  end)

  it("counts years of seconds", function()
    local cron, berlin = schedule.cron "* * * * * *", schedule.zone "Europe/Berlin"
    assert.same({ 4000000000, 4000000005 }, { cron:count(5, 4000000005, berlin) })
    assert.same({ 0 }, { cron:count(5, 5, berlin) })
    assert.same({ 0 }, { cron:count(5, 1, berlin) })
    assert.equal(9999, (schedule.cron("@yearly"):count(-math.huge, math.huge, utc)))
  end)
end)

describe("daylight saving", function()
  it("runs a fixed time once, at the end of a gap", function()
    assert.same(
      { "2027-03-28 03:00+0200", "2027-03-29 02:00+0200" },
      upcoming("0,30 2 * * *", "Europe/Berlin", "2027-03-28", 2)
    )
  end)

  it("runs a fixed time at the first pass of a repeated hour only", function()
    local tomorrow = "2027-11-01 02:30+0100"
    assert.same(
      { "2027-10-31 02:30+0200", tomorrow },
      upcoming("30 2 * * *", "Europe/Berlin", "2027-10-31", 2)
    )
    assert.same({ tomorrow }, upcoming("30 2 * * *", "Europe/Berlin", "2027-10-31 02:10+01:00", 1))
  end)

  it("runs a starred time at every real instant", function()
    assert.same(
      { "2027-10-31 02:00+0200", "2027-10-31 02:00+0100", "2028-10-31 02:00+0100" },
      upcoming("*/60 2 31 10 *", "Europe/Berlin", "2027-10-31", 3)
    )
    assert.same(
      { "2027-03-28 01:30+0100", "2027-03-28 03:30+0200" },
      upcoming("30 * * * *", "Europe/Berlin", "2027-03-28 01:00", 2)
    )
  end)

  it("ends the search for a starred time that always falls in the gap", function()
    local cron = schedule.cron "* 2 * 3 0L"
    assert.is_nil(cron:next(utc:parse "2027-01-01", schedule.zone "Europe/Berlin"))
  end)
end)

local vectors = io.open "../shared/data/cron-vectors.tsv"
if vectors then
  local rows = vectors:read "a"
  vectors:close()
  it("agrees with the test suites of other cron libraries", function()
    local checked = 0
    for expression, name, from, wanted in rows:gmatch "\t([^\t]+)\t(%S+)\t(%d%S+)\t(%S+)" do
      local zone = assert(schedule.zone(name))
      local time = assert(schedule.cron(expression)):next(assert(zone:parse(from)), zone)
      assert.equal(zone:parse(wanted), time, ("%s in %s from %s"):format(expression, name, from))
      checked = checked + 1
    end
    assert.equal(select(2, rows:gsub("[^\n]+", "")) - 1, checked)
  end)
end
