-- Aggregates statsd metrics from UDP, and prints them in Graphite's format once a period.
--
--   evhost statsd.lua 127.0.0.1:8125 10s | nc graphite.internal 2003
--
-- It takes counters (hits:1|c|@0.1), gauges (load:3|g, load:-1|g), timers (query:12|ms) and sets
-- (users:ada|s). A datagram goes to any one worker, so run it without --workers, or with
-- --workers 1 to reload it with no loss.
local ev = require "evhost"
local log = require "evhost.log"

local address, period = arg[1] or "127.0.0.1:8125", arg[2] or "10s"

-- Senders choose the names and the rate, so these keep memory bounded.
local MOST_ENTRIES, MOST_SAMPLES, LONGEST_LINE = 100000, 1000000, 512

local counters, timers, sets, gauges = {}, {}, {}, {}
local entries, gauge_count, samples, refused = 0, 0, 0, 0

---Finds room for one more name or member of a set.
---@return boolean
local function admit()
  local has_room = entries + gauge_count < MOST_ENTRIES
  entries = entries + (has_room and 1 or 0)
  return has_room
end

---@param text string
---@return number?
local function to_number(text)
  local number = tonumber(text)
  return number and math.abs(number + 0.0) < math.huge and number + 0.0 or nil
end

---Each says whether it has taken the value.
---@type table<string, fun(name: string, text: string, rate: number): boolean>
local kinds = {}

function kinds.c(name, text, rate)
  local number = to_number(text)
  if not (number and (counters[name] or admit())) then
    return false
  end
  counters[name] = (counters[name] or 0) + number / rate
  return true
end

function kinds.g(name, text)
  local number = to_number(text)
  if not (number and (gauges[name] or admit())) then
    return false
  elseif not gauges[name] then -- it outlasts the period
    entries, gauge_count = entries - 1, gauge_count + 1
  end
  gauges[name] = (text:find "^[+-]" and gauges[name] or 0) + number
  return true
end

function kinds.ms(name, text, rate)
  local number = to_number(text)
  if not (number and samples < MOST_SAMPLES and (timers[name] or admit())) then
    return false
  end
  local timer = timers[name] or { count = 0 }
  timers[name], samples = timer, samples + 1
  timer[#timer + 1], timer.count = number, timer.count + 1 / rate
  return true
end

kinds.h = kinds.ms

function kinds.s(name, member)
  local set = sets[name] or { size = 0, members = {} }
  if not set.members[member] then
    if not admit() then
      return false
    end
    sets[name], set.members[member], set.size = set, true, set.size + 1
  end
  return true
end

---@param line string
---@return boolean is_taken
local function take(line)
  local name, text, kind, rest = line:match "^%s*([^:|%s][^:|]*):([^|]+)|(%a+)(.*)"
  local rate = name and to_number(rest:match "|@([^|]+)" or "1")
  if not (rate and rate > 0 and rate <= 1 and kinds[kind]) then
    return false
  end
  return kinds[kind]((name:gsub("[^%w_.-]", "_")), text, rate)
end

local function flush()
  local lines, now = {}, math.floor(ev.time())
  local function add(kind, name, number)
    lines[#lines + 1] = ("stats.%s.%s %.15g %d\n"):format(kind, name, number, now)
  end
  for name, total in pairs(counters) do
    add("counters", name, total)
  end
  for name, level in pairs(gauges) do
    add("gauges", name, level)
  end
  for name, set in pairs(sets) do
    add("sets", name, set.size)
  end
  for name, timer in pairs(timers) do
    table.sort(timer)
    add("timers", name .. ".count", timer.count)
    for label, fraction in pairs { min = 0, median = 0.5, p95 = 0.95, max = 1 } do
      add("timers", name .. "." .. label, timer[math.max(1, math.ceil(#timer * fraction))])
    end
  end
  if refused > 0 then
    log.warn("some lines were malformed, or past the limits", { lines = refused })
  end
  counters, timers, sets, entries, samples, refused = {}, {}, {}, 0, 0, 0
  table.sort(lines)
  io.stdout:write(table.concat(lines)):flush()
end

if ev.mode == "script" then
  local socket = assert(ev.udp(address))
  log.info("listening on " .. socket:address())
  ev.spawn(function()
    for data in socket.recv, socket do
      for line in data:gmatch "[^\r\n]+" do
        if #line > LONGEST_LINE or not take(line) then
          refused = refused + 1
        end
      end
    end
  end)
  ev.every(period, flush)
  ev.on_shutdown(flush)
end

ev.run() -- for plain lua5.4; the evhost command does it anyway
