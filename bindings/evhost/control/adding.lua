-- Actions that add runs.
local act = require("evhost.control.action_log").act
local arguments = require "evhost.jobs.arguments"
local command = require "evhost.scheduler.command"
local errors = require "evhost.storage.errors"
local messages = require "evhost.scheduler.messages"
local only_job = require("evhost.control.overview").only_job
local time = require("evhost.control.shapes").time
local timetables = require "evhost.scheduler.timetable"
local words = require "evhost.storage.words"

local adding = {}

local STEP, MOST_OCCURRENCES = 5000, 100000

---@param request table
---@param zone string
---@return evhost.scheduler.EnqueueOptions
local function options_of(request, zone)
  local given = {}
  for name in ("after at priority key unique_for replace lock"):gmatch "%S+" do
    given[name] = request[name] or nil
  end
  given.at = tonumber(given.at) or given.at
  local options, problem = arguments.options(given, zone)
  if request.payload and request.payloads then
    problem = "give only one of 'payload' and 'payloads'"
  elseif request.payloads and request.key then
    problem = "a key is for one run, and cannot be given to many"
  end
  return not problem and options or errors.raise("invalid", "%s", problem)
end

---All the runs are added, or none.
---@param db evhost.storage.Database
---@param request table
---@param on_progress evhost.control.Progress
function adding.enqueue(db, request, on_progress)
  local row, payloads = only_job(db, request.job), request.payloads or { request.payload or false }
  local options = options_of(request, row.zone)
  return act(db, request, { row }, function(batch, jobs)
    local ids, is_new = {}, false
    for first = 1, #payloads, STEP do
      local part = table.move(payloads, first, math.min(first + STEP - 1, #payloads), 1, {})
      db:expect_ids("run", #part)
      local added =
        messages.enqueue(batch, jobs[1], { kind = "enqueue", payloads = part, options = options })
      table.move(added.ids, 1, #part, first, ids)
      is_new = added.is_new
      on_progress(#ids, #payloads)
    end
    for _, id in ipairs(request.awaited and ids or {}) do -- so that pruning spares their records
      messages.wait(batch, jobs[1], { kind = "wait", ref = id })
    end
    local note = { action = "enqueue", job_name = row.name, run = not ids[2] and ids[1] or nil }
    note.detail = ids[2] and words.plural(#ids, "run") or request.key and "key " .. request.key
    return { id = ids[1], ids = ids, is_new = is_new }, ids[1] and note
  end)
end

---@param row evhost.storage.JobRow
---@param request table
---@param now integer
---@return integer[] occurrences from `from` to `to`, both included
local function occurrences(row, request, now)
  local from = words.read_time(request, "from", now, row.zone) --[[@as integer]]
  local to = words.read_time(request, "to", now, row.zone) --[[@as integer]]
  local timetable = timetables.of_row(row)
  if not timetable or timetable.kind == "reboot" then
    return errors.raise("declined", "job '%s' has no schedule to fill in", row.name)
  elseif from > to then
    errors.raise("invalid", "'from' is later than 'to'")
  end
  local list, at = {}, timetable:next(from - 1)
  while at and at <= to do
    if at > now then
      local message = "the occurrence of %s is still to come, and would run twice: end the span now"
      errors.raise("invalid", message, words.time(time(at), row.zone))
    elseif #list == MOST_OCCURRENCES then
      errors.raise("invalid", "the span has over %d occurrences", MOST_OCCURRENCES)
    end
    list[#list + 1], at = at, timetable:next(at)
  end
  return list
end

---Each run has its occurrence for a key, so asking again adds none that is still waiting.
---@param db evhost.storage.Database
---@param request table
---@param on_progress evhost.control.Progress
function adding.backfill(db, request, on_progress)
  local row = only_job(db, request.job)
  local dues = occurrences(row, request, db:now())
  local result = { count = #dues, ids = {}, first = time(dues[1]), last = time(dues[#dues]) }
  if request.dry_run or not dues[1] then
    return result
  end
  return act(db, request, { row }, function(batch, jobs)
    result.added = 0
    for first = 1, #dues, STEP do
      local list = {}
      for i = first, math.min(first + STEP - 1, #dues) do
        local options = { due = dues[i], key = "backfill " .. time(dues[i]) }
        list[#list + 1] = { kind = "enqueue", payloads = { false }, options = options }
      end
      command.read_ahead(batch, jobs[1], list)
      for i, message in ipairs(list) do
        local added = messages.enqueue(batch, jobs[1], message)
        result.ids[first + i - 1] = added.ids[1]
        result.added = result.added + (added.is_new and 1 or 0)
      end
      on_progress(first + #list - 1, #dues)
    end
    local from, to = words.time(result.first, row.zone), words.time(result.last, row.zone)
    local detail = ("%s, from %s to %s"):format(words.plural(result.added, "run"), from, to)
    return result, { action = "backfill", job_name = row.name, detail = detail }
  end)
end

return adding
