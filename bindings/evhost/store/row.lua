-- What is stored of a job, packed into one value so that a claim is one read and one write.
-- Times are Unix microseconds. The layout is part of the schema: changing it needs a new version.
local rows = {}

local pack, unpack = string.pack, string.unpack

---An occurrence that has not ended, or whose end nobody has been told of.
---@class evhost.store.Entry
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

---@class evhost.store.Row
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
---@field open evhost.store.Entry[]

local HEAD = "<s4s4i8i8i8i8i8i8i8i8i8i8s1s1s4s4I4"
local ENTRY = "<i8s1i8i8i8i8i8i8s1s4"

---The cursor of a job that no host has scheduled yet.
rows.UNSCHEDULED = math.mininteger

rows.NEW = pack(HEAD, "", "", 0, 0, 0, rows.UNSCHEDULED, 0, 1, 0, 0, 0, 0, "", "", "", "", 0)

---@param data string
---@param row? table reused for the result
---@return evhost.store.Row
function rows.decode(data, row)
  row = row or {}
  local count, at
  -- stylua: ignore
  row.schedule, row.zone, row.offset, row.host, row.declared, row.cursor, row.paused, row.first,
    row.last, row.updated, row.last_run, row.serial, row.previous, row.recent, row.state, row.memo,
    count, at = unpack(HEAD, data)
  local open = {}
  for i = 1, count do
    local serial, phase, host, ticket, due, attempt, since, ready, mark, output
    serial, phase, host, ticket, due, attempt, since, ready, mark, output, at =
      unpack(ENTRY, data, at)
    open[i] = {
      serial = serial,
      phase = phase,
      host = host,
      ticket = ticket,
      due = due,
      attempt = attempt,
      since = since,
      ready = ready,
      mark = mark,
      output = output,
    }
  end
  row.open = open
  return row
end

local parts = {}

---@param row evhost.store.Row
---@return string data
---@return integer open how many entries it has
function rows.encode(row)
  local open, count = row.open, 0
  for i = 1, #open do
    local e = open[i]
    if e.phase ~= "gone" then
      count = count + 1
      -- stylua: ignore
      parts[count] = pack(ENTRY, e.serial, e.phase, e.host, e.ticket, e.due, e.attempt, e.since,
        e.ready, e.mark, e.output)
    end
  end
  -- stylua: ignore
  local data = pack(HEAD, row.schedule, row.zone, row.offset, row.host, row.declared, row.cursor,
    row.paused, row.first, row.last, row.updated, row.last_run, row.serial, row.previous,
    row.recent, row.state, row.memo, count)
  if count == 1 then
    data = data .. parts[1]
  elseif count > 1 then
    data = data .. table.concat(parts, "", 1, count)
    parts = {}
  end
  return data, count
end

---@param row evhost.store.Row
---@param phase "queued"|"untold"
---@param host integer
---@param ticket integer
---@param due integer
---@param now integer
---@return evhost.store.Entry
function rows.add_entry(row, phase, host, ticket, due, now)
  row.serial = row.serial + 1
  local entry = {
    serial = row.serial,
    phase = phase,
    host = host,
    ticket = ticket,
    due = due,
    attempt = 0,
    since = now,
    ready = 0,
    mark = "",
    output = "",
  }
  row.open[#row.open + 1] = entry
  return entry
end

---The entry of an attempt, if that very attempt is still running.
---@param row evhost.store.Row
---@param serial integer
---@param attempt integer
---@return evhost.store.Entry?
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

---@param row evhost.store.Row
---@return integer[]
function rows.memo(row)
  local list = {}
  for at = 1, #row.memo, 8 do
    list[#list + 1] = unpack("<i8", row.memo, at)
  end
  return list
end

---@param row evhost.store.Row
---@param list integer[]
function rows.set_memo(row, list)
  local packed = {}
  for i, value in ipairs(list) do
    packed[i] = pack("<i8", value)
  end
  row.memo = table.concat(packed)
end

return rows
