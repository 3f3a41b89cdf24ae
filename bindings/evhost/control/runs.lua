-- Queries: lists of records, one run, and its output.
local action_log = require "evhost.control.action_log"
local errors = require "evhost.storage.errors"
local history = require "evhost.storage.history"
local output = require "evhost.storage.output"
local queries = require "evhost.storage.queries"
local queue = require "evhost.control.queue"
local search = require "evhost.storage.search"
local shapes = require "evhost.control.shapes"
local storage = require "evhost.storage"
local words = require "evhost.storage.words"

local runs = {}

local time = shapes.time

local PAGE, LONGEST_PAGE = 50, 1000
local LONGEST_VALUE, OUTPUT_STEP = 4096, 240 * 1024

local ATTEMPTS = [[SELECT run, status, source, due, last_due, count, attempt, started, finished,
  host_name, output_size, error FROM evhost_history WHERE run = :id ORDER BY number]]
local STEPS = [[SELECT name, kind, status, position, attempt, started, finished, ready, callee,
  error, substr(value, 1, 4100) AS value FROM evhost_steps WHERE run = :id]]
local NAME = "(SELECT name FROM evhost_jobs WHERE id = r.job) AS job"
local CALLERS = "SELECT run AS id, name AS step, "
  .. NAME
  .. " FROM evhost_steps AS r"
  .. " WHERE callee = :id"
local UNFINISHED = "SELECT id, status, " .. NAME .. " FROM evhost_runs AS r WHERE id = :id"
local ENDED = "SELECT run AS id, status, "
  .. NAME
  .. " FROM evhost_history AS r"
  .. " WHERE run = :id ORDER BY number DESC LIMIT 1"

local OF_ATTEMPT = " FROM evhost_output WHERE run = :id AND attempt = :attempt AND "
local PIECE_AT = "SELECT position"
  .. OF_ATTEMPT
  .. "position > :position - 16384 AND position + size > :position ORDER BY position LIMIT 1"
local PIECES = "SELECT position, content"
  .. OF_ATTEMPT
  .. "position >= :position AND position < :upto ORDER BY position"
local PROGRESS = "SELECT status, attempt, started FROM evhost_runs WHERE id = :id"
local OUTCOME = [[SELECT status, attempt, started FROM evhost_history
  WHERE run = :id ORDER BY number DESC LIMIT 1]]

---@param cursor string
---@param filter evhost.storage.Filter
---@return evhost.storage.Place
local function read_cursor(cursor, filter)
  local by, finished, number, run = cursor:match "^(%l+)%.(%x+)%.(%x+)%.(%x+)$"
  if by ~= "time" and not (by == "number" and filter.rows) then
    errors.raise("invalid", "'cursor' is not one that this search gave")
  end
  -- stylua: ignore
  return {
    by = by, finished = tonumber(finished, 16), number = tonumber(number, 16),
    run = tonumber(run, 16),
  }
end

---@param db evhost.storage.Database
---@param view evhost.storage.Presence
---@param request table
function runs.runs(db, view, request)
  local filter, limit = storage.filter(db, view.now, request), request.limit or PAGE
  filter.is_brief, limit = true, math.min(limit, LONGEST_PAGE)
  local records = request.cursor and {} or search.in_progress(db, view, filter)
  records = table.move(records, 1, math.min(#records, limit), 1, {})
  local place = request.cursor and read_cursor(request.cursor, filter) or search.start(filter)
  local stored, rest = search.page(db, filter, place, limit - #records)
  table.move(stored, 1, #stored, #records + 1, records)
  local names = history.name_jobs(db, records, {})
  for i, record in ipairs(records) do
    records[i] = shapes.record(names[record.job], record, shapes.PREVIEW)
  end
  return {
    runs = records,
    cursor = rest and ("%s.%x.%x.%x"):format(rest.by, rest.finished, rest.number, rest.run),
    searched_to = rest and rest.finished < math.maxinteger and time(rest.finished) or nil,
  }
end

---@param db evhost.storage.Database
---@param id integer
---@return table[] steps in the order in which they were reached
---@return table[] callees
local function read_steps(db, id)
  local steps, callees, found = db:fetch(STEPS, { { id = id } }), {}, {}
  history.sort_steps(steps)
  for _, step in ipairs(steps) do
    step.started, step.finished = time(step.started), time(step.finished)
    step.ready, step.position = time(step.ready), nil
    if step.value and #step.value > LONGEST_VALUE then
      step.value, step.is_cut = words.cut(step.value, LONGEST_VALUE), true
    end
    callees[#callees + 1] = step.callee and { id = step.callee, step = step.name }
  end
  for _, query in ipairs { ENDED, UNFINISHED } do
    for _, callee in ipairs(db:fetch(query, callees)) do
      found[callee.id] = callee
    end
  end
  for _, callee in ipairs(callees) do
    local known = found[callee.id] or { status = "gone" }
    callee.job, callee.status = known.job, known.status
  end
  return steps, callees
end

---@param db evhost.storage.Database
---@param view evhost.storage.Presence
---@param request table
function runs.run(db, view, request)
  local row, attempts = shapes.job_of_run(db, request.id), db:fetch(ATTEMPTS, { request })
  local run = db:one(queries.run, request)
  local record = not run and db:one(queries.last_record, request) or nil
  local stored = run or record --[[@as table]]
  attempts[#attempts + 1] = run and run.started and history.under_way(view, run) or nil
  for i, attempt in ipairs(attempts) do
    attempt.payload, attempt.key = nil, nil
    attempts[i] = shapes.record(row.name, attempt, math.maxinteger)
  end
  local steps, callees = read_steps(db, request.id)
  local last = attempts[#attempts] or {}
  local is_idle = record and (record.status == "ok" or record.attempt == 0)
  -- stylua: ignore
  return {
    id = request.id, job = row.name, status = stored.status, ended = not run,
    source = stored.source, due = time(stored.due), ready = run and time(run.ready),
    priority = stored.priority, key = stored.key, lock = stored.lock, host = last.host,
    attempt = history.attempts_begun(stored), payload = stored.payload, result = stored.result,
    error = stored.error, waits_for = run and queue.obstacles(db, view, row, { run })[run],
    attempts = attempts, steps = steps, callees = callees, callers = db:fetch(CALLERS, { request }),
    actions = action_log.of_run(db, request.id),
    can_cancel = run ~= nil and run.mark ~= "cancelled",
    can_retry = record ~= nil and (not is_idle or record.status == "cancelled"),
  }
end

---@param text string
---@return integer bytes at its end that are only the start of a character
local function unfinished_bytes(text)
  local last = text:sub(-3):match "[\xc2-\xf4][\x80-\xbf]*$"
  return last and not utf8.len(last) and #last or 0
end

---@param db evhost.storage.Database
---@param request table
function runs.output(db, _, request)
  shapes.job_of_run(db, request.id)
  local run = db:one(PROGRESS, request)
  local stored = run or db:one(OUTCOME, request) --[[@as table]]
  local latest = run and run.attempt or history.attempts_begun(stored)
  local attempt, from = request.attempt or math.max(latest, 1), request.position or 0
  local wanted = { id = request.id, attempt = attempt, position = from }
  local first, text, upto = db:one(PIECE_AT, wanted), "", from
  if first then
    wanted.position, wanted.upto = first.position, first.position + OUTPUT_STEP
    text, upto = output.join(db:fetch(PIECES, { wanted }), from)
    wanted.position = upto
    text = from > 0 and first.position > from and "\n" .. text or text -- before the marker
  end
  local has_more = first ~= nil and db:one(PIECE_AT, wanted) ~= nil
  local is_over = not has_more and (not run or attempt < latest + (run.started and 0 or 1))
  local held_back = not is_over and unfinished_bytes(text) or 0
  if has_more and held_back == #text then -- the rest of that character was left out
    text, held_back = "", 0
  end
  -- stylua: ignore
  return {
    attempt = attempt, text = text:sub(1, -1 - held_back), position = upto - held_back,
    more = has_more, attempt_ended = is_over, status = stored.status,
    next_attempt = is_over and attempt < latest and attempt + 1 or nil,
    ended = is_over and not run and attempt >= latest,
  }
end

return runs
