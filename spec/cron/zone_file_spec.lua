-- Zone files of both sizes, against the C library's reading of them.
local shell = require "spec.support.shell"

local SYSTEM = "/usr/share/zoneinfo"

-- Prints each line of `zdump -v` on which we disagree, and then the number of lines.
local COMPARE = [[
  local schedule, count = require "evhost.schedule", 0
  local MONTHS = "JanFebMarAprMayJunJulAugSepOctNovDec"
  for line in io.lines() do
    local name, month, day, clock, year, wall =
      line:match "^(%S+) +%a+ (%a+) +(%d+) (%S+) (%d+) UT = (.*) isdst"
    if name then
      local zone = assert(schedule.zone(os.getenv "TZ" == "" and name or nil))
      month = MONTHS:find(month) // 3 + 1
      local time = zone:parse(("%s-%d-%s %sZ"):format(year, month, day, clock))
      count = count + 1
      if zone:format(time, "%a %b %e %T %Y %Z") ~= wall then print(line) end
    end
  end
  print(count)]]

local function compare(zones, env)
  local code = [[export PATH="$PATH:/usr/sbin"
    for years in 1971,2041 2425,2445; do zdump -v -c $years $1; done | lua5.4 -e "$2"]]
  local result = shell.run({ "sh", "-c", code, "sh", zones, COMPARE }, { env = env })
  assert.matches("^%d%d+\n$", result.stdout .. result.stderr)
end

describe("zone files", function()
  -- Their rule does not follow from their last two changes, or has odd hours or offsets.
  local ZONES = [[Europe/Lisbon Europe/Dublin America/Nuuk America/Ciudad_Juarez Asia/Gaza
    America/Indiana/Petersburg America/Grand_Turk Africa/Cairo Pacific/Norfolk Antarctica/Troll]]

  it("are read as the system has them", function()
    compare(ZONES, { TZ = "" })
  end)

  it("are read when they are slim", function()
    local folder = shell.folder()
    local code = 'PATH="$PATH:/usr/sbin"; zic -b slim -d "$1" "$2/tzdata.zi"'
    assert.equal(0, shell.run({ "sh", "-c", code, "sh", folder, SYSTEM }).code)
    compare(ZONES, { TZ = "", TZDIR = folder })
  end)

  it("are refused wherever they are cut short", function()
    local folder, whole = shell.folder(), shell.read(SYSTEM .. "/Asia/Tokyo")
    for length = 0, #whole do
      shell.write(folder .. "/Z" .. length, whole:sub(1, length))
    end
    local code =
      [[for i = 0, %d do io.write(require("evhost.schedule").zone("Z" .. i) and i or "") end]]
    local result = shell.run({ "lua5.4", "-e", code:format(#whole) }, { env = { TZDIR = folder } })
    assert.equal(tostring(#whole), result.stdout .. result.stderr)
  end)
end)

describe("a POSIX rule", function()
  for _, rule in ipairs {
    "AAA3BBB,J60/0,300/25:30",
    "<+1030>-10:30<+11>-11,M10.1.0,M4.1.0",
    "AAA2BBB,M3.5.0/-1,M10.5.0/0",
  } do
    it("is read as the C library reads " .. rule, function()
      compare(rule, { TZ = rule })
    end)
  end

  it("may have summer time all year", function()
    local code = [[local zone = require("evhost.schedule").zone()
      for _, date in ipairs { "2027-01-01 05:00Z", "2027-07-01", "3000-01-01" } do
        io.write(zone:format(zone:parse(date), "%z"))
      end]]
    local result = shell.run({ "lua5.4", "-e", code }, { env = { TZ = "EST5EDT,0/0,J365/25" } })
    assert.equal("-0400-0400-0400", result.stdout)
  end)
end)
