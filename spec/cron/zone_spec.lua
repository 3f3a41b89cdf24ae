local schedule = require "evhost.schedule"

local berlin = assert(schedule.zone "Europe/Berlin")

-- What `code` prints in a fresh Lua under the given TZ.
local function under_tz(tz, code)
  local prelude = 'local schedule = require "evhost.schedule" local zone, problem = schedule.zone()'
  local child = assert(io.popen(("TZ='%s' lua5.4 -e '%s %s' 2>&1"):format(tz, prelude, code)))
  local output = child:read "a"
  child:close()
  return output
end

describe("zones", function()
  it("are found by name, once", function()
    assert.equal("Europe/Berlin", berlin:name())
    assert.equal("evhost.zone: Europe/Berlin", tostring(berlin))
    package.loaded["evhost.schedule"] = nil
    assert.equal(berlin, require("evhost.schedule").zone "Europe/Berlin")
  end)

  for typed, name in pairs {
    ["europe/BERLIN"] = "Europe/Berlin",
    [" America/new york\r\n"] = "America/New_York",
    ["america/argentina/buenos_aires"] = "America/Argentina/Buenos_Aires",
    ["utc"] = "UTC",
  } do
    it(("take %q for %s"):format(typed, name), function()
      assert.equal(assert(schedule.zone(name)), schedule.zone(typed))
    end)
  end

  for name, message in pairs {
    ["Europe/Berlim"] = "unknown time zone 'Europe/Berlim' (expected an IANA name",
    [""] = "unknown",
    ["Europe"] = "unknown",
    ["leapseconds"] = "unknown",
    ["Europe/Berlin\0"] = "unknown",
    ["Europe/../Europe/Berlin"] = "unknown",
    ["/usr/share/zoneinfo/Europe/Berlin"] = "unknown",
    ["file:Europe/Berlin"] = "unknown",
    ["libc:localtime"] = "unknown",
    [("x"):rep(100)] = "xxx...'",
  } do
    it(("refuse %q"):format(name), function()
      local zone, problem = schedule.zone(name)
      assert.is_nil(zone)
      assert.matches(message, problem, 1, true)
    end)
  end

  it("format times with their offset, or as asked", function()
    assert.equal("2027-03-28T03:00:00+02:00", berlin:format(1806195600))
    assert.equal("2027-03-28T01:59:59+01:00", berlin:format(1806195599.9))
    assert.equal("Sun 28 Mar, 03:00 CEST", berlin:format(1806195600, "%a %d %b, %R %Z"))
    assert.equal("1806195600 087 12 7 %Z 5%", berlin:format(1806195600, "%s %j %V %u %%Z 5%"))
    assert.equal("+0200 +02:00 3", berlin:format(1806195600, "%z %:z %-H"))
    assert.equal(("1970"):rep(5000), berlin:format(0, ("%Y"):rep(5000)))
    assert.error_matches(function()
      berlin:format(math.huge)
    end, "outside the years")
  end)
end)

describe("the local zone", function()
  for tz, expected in pairs {
    ["Asia/Tokyo"] = "Asia/Tokyo +0900",
    [":Asia/Tokyo"] = "Asia/Tokyo +0900",
    ["/usr/share/zoneinfo/Asia/Tokyo"] = "Asia/Tokyo +0900",
    ["asia/tokyo"] = "Asia/Tokyo +0900",
    [""] = "UTC +0000",
    ["JST-9"] = "JST-9 +0900",
    ["<-03>3"] = "<-03>3 -0300",
  } do
    it(("follows TZ=%s, and opens again by its name"):format(tz), function()
      local code = 'io.write(zone:name(), " ", schedule.zone(zone:name()):format(0, "%z"))'
      assert.equal(expected, under_tz(tz, code))
    end)
  end

  it("follows the changes of a POSIX rule", function()
    local code = [[
      for _, year in ipairs { 2027, 2827 } do
        local from = zone:parse(year .. "-03-28")
        print(zone:format(schedule.cron("30 2 * * *"):next(from, zone)))
      end]]
    assert.equal(
      "2027-03-28T03:00:00+02:00\n2827-03-28T03:00:00+02:00\n",
      under_tz("CET-1CEST,M3.5.0,M10.5.0/3", code)
    )
  end)

  it("is an error, not UTC, when TZ is mistyped", function()
    assert.matches("unknown time zone 'Asia/Tokio' in TZ", under_tz("Asia/Tokio", "print(problem)"))
  end)
end)

describe("date-times", function()
  for text, expected in pairs {
    ["2027-07-04"] = "2027-07-04T00:00:00+02:00",
    [" 2027/7/4\t9:05\r\n"] = "2027-07-04T09:05:00+02:00",
    ["2028-02-29T23:59:59"] = "2028-02-29T23:59:59+01:00",
    ["2027-07-04t12:00:01.999z"] = "2027-07-04T14:00:01+02:00",
    ["2027-07-04 12:00 UTC"] = "2027-07-04T14:00:00+02:00",
    ["2027-07-04 12:00:00 +0545"] = "2027-07-04T08:15:00+02:00",
    ["2027-07-04T12:00-03:30"] = "2027-07-04T17:30:00+02:00",
    ["2027-07-04 12:00-03"] = "2027-07-04T17:00:00+02:00",
    ["1969-12-31 23:59:59"] = "1969-12-31T23:59:59+01:00",
    ["2027-03-28 02:30"] = "2027-03-28T03:00:00+02:00",
    ["2027-10-31 02:30"] = "2027-10-31T02:30:00+02:00",
    ["2027-10-31 02:30+01:00"] = "2027-10-31T02:30:00+01:00",
    ["2027-10-31 03:00"] = "2027-10-31T03:00:00+01:00",
  } do
    it(("read %q"):format(text), function()
      assert.equal(expected, berlin:format(assert(berlin:parse(text))))
    end)
  end

  for text, message in pairs {
    ["2027-02-29"] = "no such day",
    ["2100-02-29"] = "no such day",
    ["2027-09-31"] = "no such day",
    ["2027-13-01"] = "no such month",
    ["0000-01-01"] = "no such year",
    ["2027-01-01 24:00"] = "no such hour",
    ["2027-01-01 12:60"] = "no such minute",
    ["2027-01-01 12:00:60"] = "no such second",
    ["2027-01-01 12:00+25:00"] = "no such offset",
    ["9999-12-31 23:00-05:00"] = "outside the years",
    ["01/02/2027"] = "expected a form such as",
    ["2027-01-01 3:00 pm"] = "expected a form",
    ["2027-01-01 12:00 EST"] = "expected a form",
    ["2027-01-01 12:00 UTC+2"] = "expected a form",
    ["2027-01-0112:00"] = "expected a form",
    [""] = "expected a form",
  } do
    it(("refuse %q"):format(text), function()
      local time, problem = berlin:parse(text)
      assert.is_nil(time)
      assert.matches(message, problem, 1, true)
    end)
  end
end)
