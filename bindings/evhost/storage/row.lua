-- What is stored of a job, packed into one value so that a claim is one read and one write.
-- Times are Unix microseconds. The layout is part of the schema: changing it needs a new version.
local layout = require("evhost.thread").layout

local rows = {}

local pack, unpack = string.pack, string.unpack

---An occurrence that has not ended, or whose end nobody has been told of.
---@class evhost.scheduler.Entry
---@field serial integer unique within the job, and ascending in `open`
---@field phase "running"|"waiting"|"queued"|"untold"|"gone"
---@field host integer who runs it, or waits for it
---@field ticket integer 0 if scheduled; if manual, what its host knows it by, or -1
---@field due integer
---@field attempt integer the one that is running, or else the last one
---@field since integer when it entered its phase
---@field ready integer waiting: the time of the next attempt; untold: the record's number
---@field mark ""|"late"|"replaced"
---@field output string the end of what it has printed so far

---@class evhost.storage.Row
---@field schedule string
---@field zone string
---@field offset integer the jitter
---@field host integer whose declaration is in force
---@field declared integer when that host started
---@field cursor integer every occurrence up to here is accounted for
---@field paused integer 0, or since when
---@field first integer number of the oldest record
---@field last integer number of the newest record
---@field updated integer when that was written
---@field last_run integer number of the newest record of an attempt
---@field serial integer
---@field previous string how the last run ended
---@field recent string one letter for each of the latest records
---@field state string `run.state` as JSON
---@field memo string integers: occurrences recorded ahead of the clock, or services booted
---@field entries integer how many are stored after it
---@field open evhost.scheduler.Entry[]
---@field spare? evhost.scheduler.Entry

-- stylua: ignore
local encode_head, decode_head = layout(
  { "offset", "host", "declared", "cursor", "paused", "first", "last", "updated", "last_run",
    "serial", "entries" },
  { "schedule", "zone", "previous", "recent", "state", "memo" }
)
local encode_entry, decode_entry = layout(
  { "serial", "host", "ticket", "due", "attempt", "since", "ready" },
  { "phase", "mark", "output" }
)

-- A row that keeps its size from claim to result is overwritten in place.
local PADDED_TO = 176

---The cursor of a job that no host has scheduled yet.
rows.UNSCHEDULED = math.mininteger

-- stylua: ignore
rows.NEW = encode_head({
  offset = 0, host = 0, declared = 0, cursor = rows.UNSCHEDULED, paused = 0, first = 1, last = 0,
  updated = math.mininteger, last_run = 0, serial = 0, entries = 0,
  schedule = "", zone = "", previous = "", recent = "", state = "", memo = "",
}, "", PADDED_TO)

---Adds an entry with any contents. A row that is reused keeps the table of its first.
---@param row evhost.storage.Row
---@return evhost.scheduler.Entry
local function extend(row)
  local open = row.open
  local entry = not open[1] and row.spare or {}
  open[#open + 1], row.spare = entry, row.spare or entry
  return entry
end

---@param name string the job's, for the message
---@param data string
---@param row? table an earlier result, whose tables are reused
---@return evhost.storage.Row
function rows.decode(name, data, row)
  row = row or { open = {} }
  local open, at = row.open, decode_head(data, 0, row)
  for i = #open, 1, -1 do
    open[i] = nil
  end
  while at and #open < row.entries do
    at = decode_entry(data, at, extend(row))
  end
  if not at or #row.memo % 8 ~= 0 then
    error(("what it holds of job '%s' is malformed"):format(name), 0)
  end
  return row
end

---@param row evhost.storage.Row
---@return string data
---@return integer open how many entries it has
function rows.encode(row)
  local open, count, first, others = row.open, 0, "", nil
  for i = 1, #open do
    if open[i].phase ~= "gone" then
      count = count + 1
      local entry = encode_entry(open[i], "", 1)
      if count == 1 then
        first = entry
      else
        others = others or { first }
        others[count] = entry
      end
    end
  end
  row.entries = count
  return encode_head(row, others and table.concat(others) or first, PADDED_TO), count
end

---@param row evhost.storage.Row
---@param phase "queued"|"untold"
---@param host integer
---@param ticket integer
---@param due integer
---@param now integer
---@return evhost.scheduler.Entry
function rows.add_entry(row, phase, host, ticket, due, now)
  local entry, serial = extend(row), row.serial + 1
  row.serial, entry.serial, entry.phase, entry.host = serial, serial, phase, host
  entry.ticket, entry.due, entry.attempt, entry.since = ticket, due, 0, now
  entry.ready, entry.mark, entry.output = 0, "", ""
  return entry
end

---The entry of an attempt, if that very attempt is still running.
---@param row evhost.storage.Row
---@param serial integer
---@param attempt integer
---@return evhost.scheduler.Entry?
function rows.running(row, serial, attempt)
  local open = row.open
  local low, high = 1, #open
  while low <= high do
    local middle = (low + high) // 2
    local entry = open[middle]
    if entry.serial < serial then
      low = middle + 1
    elseif entry.serial > serial then
      high = middle - 1
    else
      return entry.phase == "running" and entry.attempt == attempt and entry or nil
    end
  end
  return nil
end

---@param row evhost.storage.Row
---@return integer[]
function rows.memo(row)
  local list = {}
  for at = 1, #row.memo, 8 do
    list[#list + 1] = unpack("<i8", row.memo, at)
  end
  return list
end

---@param row evhost.storage.Row
---@param list integer[]
function rows.set_memo(row, list)
  local packed = {}
  for i, value in ipairs(list) do
    packed[i] = pack("<i8", value)
  end
  row.memo = table.concat(packed)
end

return rows
