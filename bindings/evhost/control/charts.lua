-- Queries: what timelines and charts are drawn from.
local conditions = require "evhost.storage.conditions"
local history = require "evhost.storage.history"
local overview = require "evhost.control.overview"
local queries = require "evhost.storage.queries"
local time = require("evhost.control.shapes").time
local timetables = require "evhost.scheduler.timetable"
local words = require "evhost.storage.words"

local charts = {}

local DAY = 86400
local POINTS, MOST_POINTS = 500, 5000

-- A timeline lists so many records of each kind, shared among its lanes.
local MARKS, MOST_IN_LANE = 4000, 200

local OF_KIND = " FROM evhost_history WHERE job = :job AND kind = :kind ORDER BY number"
local MARK = "SELECT job, kind, run, number, status, started, finished" .. OF_KIND
local LATEST, OLDEST = MARK .. " DESC LIMIT :count", MARK .. " LIMIT 1"

---@param rows evhost.storage.JobRow[]
---@param count integer
---@return table[]
local function each_kind(rows, count)
  local wanted = {}
  for _, row in ipairs(rows) do
    for _, kind in ipairs(history.KINDS) do
      wanted[#wanted + 1] = { job = row.id, kind = kind, count = count }
    end
  end
  return wanted
end

---@param record evhost.storage.Record
---@return table
local function mark_of(record)
  local started, finished = time(record.started), time(record.finished)
  return { id = record.run, status = record.status, started = started, finished = finished }
end

---@param db evhost.storage.Database
---@param view evhost.storage.Presence
---@param lane table
---@param row evhost.storage.JobRow
---@param span { from: integer, to: integer, most: integer }
local function add_coming(db, view, lane, row, span)
  local timetable = timetables.of_row(row)
  if not timetable or row.paused and not row.paused_until then
    return
  end
  local cursor = conditions.cursor(db, row, view.now) or view.now
  local at = math.max(cursor, math.max(view.now, span.from) - row.jitter)
  for i = 1, span.most do
    local due = timetable:next(at)
    if not due or due + row.jitter > span.to then
      return
    end
    lane.coming[i], at = time(due + row.jitter), due
  end
  local count, last = timetable:count(at, span.to - row.jitter)
  lane.later = last
    and { from = time(at + row.jitter), to = time(last + row.jitter), count = count }
end

---@param db evhost.storage.Database
---@param rows evhost.storage.JobRow[]
---@param lane_of table<integer, table>
---@param span { from: integer, to: integer, most: integer }
local function add_past(db, rows, lane_of, span)
  local counts, cut, listed_from = {}, {}, {}
  for _, record in ipairs(db:fetch(LATEST, each_kind(rows, span.most))) do
    local name = record.job .. record.kind
    counts[name] = (counts[name] or 0) + 1
    if record.finished >= span.from and (record.started or record.finished) <= span.to then
      table.insert(lane_of[record.job].past, mark_of(record))
    end
    if counts[name] == span.most and record.finished > span.from then
      cut[#cut + 1], listed_from[name] = record, record
    end
  end
  for _, oldest in ipairs(db:fetch(OLDEST, cut)) do
    local lane, listed = lane_of[oldest.job], listed_from[oldest.job .. oldest.kind]
    if oldest.number < listed.number and oldest.finished < span.to then
      local from, to = math.max(oldest.finished, span.from), math.min(listed.finished, span.to)
      local known = lane.earlier or { from = math.huge, to = -math.huge }
      lane.earlier = { from = math.min(known.from, time(from)), to = math.max(known.to, time(to)) }
    end
  end
end

---@param a table
---@param b table
---@return boolean
local function is_earlier(a, b)
  return (a.started or a.finished) < (b.started or b.finished)
end

---@param db evhost.storage.Database
---@param view evhost.storage.Presence
---@param request table
function charts.timeline(db, view, request)
  local now, wanted, lanes, lane_of, of_name = view.now, {}, {}, {}, {}
  for i, name in ipairs(request.jobs) do
    wanted[i] = { name = name }
  end
  local reach = timetables.microseconds(request.span or DAY)
  local span = {
    from = words.read_time(request, "from", now) or now - reach,
    to = words.read_time(request, "to", now) or now + reach,
    most = math.min(MARKS // math.max(#wanted, 1), MOST_IN_LANE),
  }
  local rows = db:fetch(queries.job_named, wanted)
  local jobs, in_progress = conditions.of(db, view, rows)
  for i, row in ipairs(rows) do
    local lane = { job = row.name, past = {}, coming = {} }
    lane_of[row.id], of_name[row.name] = lane, lane
    if not jobs[i].retired then
      add_coming(db, view, lane, row, span)
    end
  end
  add_past(db, rows, lane_of, span)
  for _, record in ipairs(in_progress) do
    local past = lane_of[record.job].past
    past[#past + 1] = record.started and mark_of(record) or nil
  end
  for _, name in ipairs(request.jobs) do
    lanes[#lanes + 1] = of_name[name]
    table.sort(of_name[name] and of_name[name].past or {}, is_earlier)
  end
  return { now = time(now), from = time(span.from), to = time(span.to), lanes = lanes }
end

---@param db evhost.storage.Database
---@param request table
function charts.chart(db, _, request)
  local row = overview.only_job(db, request.job)
  local count = math.min(request.limit or POINTS, MOST_POINTS)
  local records = history.newest(db:fetch(LATEST, each_kind({ row }, count)), count)
  local points, counts, lengths = {}, {}, {}
  for i = #records, 1, -1 do
    local point = mark_of(records[i])
    point.seconds, counts[point.status] =
      words.seconds_taken(point), (counts[point.status] or 0) + 1
    points[#points + 1], lengths[#lengths + 1] = point, point.seconds
  end
  table.sort(lengths)
  -- stylua: ignore
  return {
    points = points, counts = counts, median = lengths[(#lengths + 1) // 2],
    p95 = lengths[math.ceil(#lengths * 0.95)], longest = lengths[#lengths],
  }
end

return charts
