-- Finds records, newest first. No index serves every filter, so a search passes over stretches of
-- one that gives the order, for a bounded time, and says where to go on.
local history = require "evhost.storage.history"
local schema = require "evhost.storage.schema"
local statuses = require "evhost.storage.statuses"
local thread = require "evhost.thread"

local search = {}

---Those that a record can be listed with.
search.STATUSES = { running = true, suspended = true }
for status in pairs(statuses.KINDS) do
  search.STATUSES[status] = true
end

local FIRST, LAST = math.mininteger, math.maxinteger

-- Microseconds. A stretch doubles while there is time for it.
local PATIENCE, FIRST_STRETCH = 40000, 200

-- With more records than this, a job's span of time is sooner found by the index of times.
local MANY = 10000

local COLUMNS = [[SELECT run, number, job, status, source, due, attempt, started, finished,
  host_name, last_due, count, output_size, key, ]]
local WHOLE = COLUMNS .. "error, payload, result FROM evhost_history AS h WHERE "
local BRIEF = COLUMNS
  .. [[substr(error, 1, 256) AS error, substr(payload, 1, 256) AS payload,
  substr(result, 1, 256) AS result FROM evhost_history AS h WHERE ]]

---Times are microseconds.
---@class evhost.storage.Filter
---@field rows? evhost.storage.JobRow[] of the jobs to search; by default all
---@field status? string
---@field since? integer when it ended, at the earliest
---@field before? integer
---@field host? string
---@field key? string
---@field text? string
---@field is_brief? boolean whether long fields may be cut

---Where a search goes on: before this record.
---@class evhost.storage.Place
---@field by "time"|"number"
---@field finished integer
---@field number integer
---@field run integer

---@param db evhost.storage.Database
---@return string condition that ignores the case of ASCII letters
local function text_condition(db)
  local function has(column, is_bytes)
    if not db.lease then
      return ("instr(lower(%s), lower(:content)) > 0"):format(column)
    elseif not is_bytes and db.words.name == "text" then
      column = ("convert_to(%s, 'UTF8')"):format(column)
    end
    return ("strpos(lower(encode(%s, 'escape')), lower(encode(:content, 'escape'))) > 0"):format(
      column
    )
  end
  return ([[(%s OR %s OR %s OR %s OR output_size IS NOT NULL AND (SELECT 1 FROM evhost_output AS o
    WHERE o.run = h.run AND o.attempt = h.attempt AND %s LIMIT 1) = 1)]]):format(
    has "key",
    has("error", true),
    has "payload",
    has "result",
    has("content", true)
  )
end

---What the index does not see to. `+job` keeps the planner from another index.
---@param db evhost.storage.Database
---@param filter evhost.storage.Filter
---@param by "time"|"number"
---@return string
local function other_conditions(db, filter, by)
  local list, ids = { "" }, {}
  for i, row in ipairs(by == "time" and filter.rows or {}) do
    ids[i] = row.id
  end
  list[#list + 1] = ids[1] and ("+job IN (%s)"):format(table.concat(ids, ", "))
  list[#list + 1] = filter.status and "status = :status"
  list[#list + 1] = filter.host and "host_name = :host_name"
  list[#list + 1] = filter.key and by == "time" and "key = :key" or nil
  list[#list + 1] = filter.since and by == "number" and "finished >= :since" or nil
  list[#list + 1] = filter.before and by == "number" and "finished < :before" or nil
  list[#list + 1] = filter.text and text_condition(db)
  return table.concat(list, " AND ")
end

---@param filter evhost.storage.Filter
---@param place evhost.storage.Place
---@return table
local function parameters_of(filter, place)
  -- stylua: ignore
  return {
    status = filter.status, host_name = filter.host, key = filter.key, since = filter.since,
    before = filter.before, content = filter.text, finished = place.finished,
    number = place.number, run = place.run, low_finished = filter.since or FIRST,
    low_number = FIRST, low_run = FIRST,
  }
end

---Each reads up to `count` records from the next `size` of its index, and says where those end, if
---the index goes on.
---@type table<string, fun(...): evhost.storage.Record[], table?>
local stretches = {}

function stretches.time(db, filter, place, count, size)
  local wanted, others = parameters_of(filter, place), other_conditions(db, filter, "time")
  local range = [[namespace = $namespace AND (finished, number, run) < (:finished, :number, :run)
    AND (finished, number, run) >= (:low_finished, :low_number, :low_run)]]
  if filter.status and filter.status ~= "ok" then
    range = range .. " AND " .. schema.NOT_OK
  end
  local order = " ORDER BY finished DESC, number DESC, run DESC LIMIT "
  wanted.count, wanted.size = count, size
  local ends = "SELECT finished, number, run FROM evhost_history WHERE " .. range .. order
  local edge = others ~= "" and db:one(ends .. "1 OFFSET :size", wanted) or nil
  if edge then
    wanted.low_finished, wanted.low_number, wanted.low_run = edge.finished, edge.number, edge.run
  end
  local query = (filter.is_brief and BRIEF or WHOLE) .. range .. others .. order .. ":count"
  return db:fetch(query, { wanted }), edge
end

function stretches.number(db, filter, place, count, size)
  local wanted, others, edge = {}, other_conditions(db, filter, "number"), nil
  for _, kind in ipairs(filter.key and { "any" } or history.KINDS) do
    if not (kind == "ok" and filter.status and filter.status ~= "ok") then
      local row = parameters_of(filter, place)
      row.job, row.kind, row.count, row.size = filter.rows[1].id, kind, count, size
      wanted[#wanted + 1] = row
    end
  end
  local range = (filter.key and "key = :key" or "kind = :kind")
    .. " AND job = :job AND number < :number AND number >= :low_number"
  local order = " ORDER BY number DESC LIMIT "
  local ends = "SELECT number FROM evhost_history WHERE " .. range .. order .. "1 OFFSET :size"
  for _, found in ipairs(db:fetch(ends, others ~= "" and wanted or {})) do
    edge = edge and edge.number > found.number and edge or found
  end
  for _, row in ipairs(wanted) do
    row.low_number = edge and edge.number or FIRST
  end
  local query = (filter.is_brief and BRIEF or WHOLE) .. range .. others .. order .. ":count"
  return history.newest(db:fetch(query, wanted), count), edge
end

---Where a search begins.
---@param filter evhost.storage.Filter
---@return evhost.storage.Place
function search.start(filter)
  local row = filter.rows and not filter.rows[2] and filter.rows[1]
  local kept = row and row.kept_ok + row.kept_failed + row.kept_skipped + row.kept_retryable
  local has_span = (filter.since or filter.before) and not filter.key
  if row and not (has_span and kept > MANY) then
    return { by = "number", finished = LAST, number = LAST, run = LAST }
  end
  return { by = "time", finished = filter.before or LAST, number = FIRST, run = FIRST }
end

---@param db evhost.storage.Database
---@param filter evhost.storage.Filter
---@param place evhost.storage.Place
---@param count integer
---@return evhost.storage.Record[] records perhaps fewer than `count`, although there are more
---@return evhost.storage.Place? rest nil at the end
function search.page(db, filter, place, count)
  if filter.status == "running" or filter.status == "suspended" then
    return {}, nil
  end
  local records, size, by = {}, math.max(FIRST_STRETCH, count), place.by
  local _, began = thread.clock()
  while #records < count do
    local found, edge = stretches[by](db, filter, place, count - #records, size)
    table.move(found, 1, #found, #records + 1, records)
    edge = #records == count and records[count] or edge
    if not edge then
      return records, nil
    end
    place = { by = by, finished = edge.finished or LAST, number = edge.number, run = edge.run or 0 }
    local spent = select(2, thread.clock()) - began
    if spent > PATIENCE then
      break
    end
    size = spent < PATIENCE // 4 and 2 * size or size
  end
  return records, place
end

---The attempts in progress that the filter lets through.
---@param db evhost.storage.Database
---@param view evhost.storage.Presence
---@param filter evhost.storage.Filter
---@return evhost.storage.Record[]
function search.in_progress(db, view, filter)
  local found, text = {}, filter.text and filter.text:lower()
  for _, record in ipairs((history.in_progress(db, view, filter.rows))) do
    local fits = (filter.status or record.status) == record.status
      and (filter.host or record.host_name) == record.host_name
      and (filter.key or record.key) == record.key
      and (filter.since or FIRST) <= view.now
      and (filter.before or LAST) > (record.started or record.due)
    if fits and text then
      history.add_output(db, { record })
      local parts = { record.key or "", record.payload or "", record.error or "", record.output }
      fits = table.concat(parts, "\0"):lower():find(text, 1, true) ~= nil
    end
    found[#found + 1] = fits and record or nil
  end
  return found
end

return search
