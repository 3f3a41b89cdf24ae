-- Actions on runs that exist, and pauses.
local act = require("evhost.control.action_log").act
local errors = require "evhost.storage.errors"
local history = require "evhost.storage.history"
local loading = require "evhost.scheduler.loading"
local messages = require "evhost.scheduler.messages"
local only_job = require("evhost.control.overview").only_job
local queries = require "evhost.storage.queries"
local shapes = require "evhost.control.shapes"
local storage = require "evhost.storage"
local timetables = require "evhost.scheduler.timetable"
local words = require "evhost.storage.words"

local steering = {}

-- So many runs are retried in one transaction, which holds up the job's hosts.
local STEP = 200

local NAMES = "SELECT name FROM evhost_jobs WHERE namespace = $namespace AND done IS NULL"
  .. " ORDER BY name"

---@param request table
---@param first string
---@param second string
local function need_one(request, first, second)
  if (not request[first]) == not request[second] then
    errors.raise("invalid", "give one of '%s' and '%s'", first, second)
  end
end

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param ids integer[] gets those of its running runs
local function cancel_running(batch, job, ids)
  for _, list in ipairs { job.row.open or {}, loading.runs(batch, queries.hosted_runs, { job }) } do
    for _, run in ipairs(list) do
      if run.status == "running" then
        ids[#ids + 1] = run.id
        messages.cancel_run(batch, job, { kind = "cancel_run", ref = run.id })
      end
    end
  end
end

---@param db evhost.storage.Database
---@param request table
function steering.cancel(db, request)
  need_one(request, "id", "job")
  local id = request.id
  local rows = id and { shapes.job_of_run(db, id) } or storage.rows_named(db, request.job)
  return act(db, request, rows, function(batch, jobs)
    if id and not messages.cancel_run(batch, jobs[1], { kind = "cancel_run", ref = id }) then
      errors.raise("declined", "run %d has already ended", id)
    end
    local ids = { id }
    for _, job in ipairs(id and {} or jobs) do
      cancel_running(batch, job, ids)
    end
    table.sort(ids)
    local note = { action = "cancel", job_name = request.job or rows[1].name }
    note.run, note.detail = not ids[2] and ids[1] or nil, ids[2] and words.plural(#ids, "run")
    return { ids = ids }, ids[1] and note
  end)
end

---@param db evhost.storage.Database
---@param request table
---@param on_progress evhost.control.Progress
local function retry_failed(db, request, on_progress)
  local row = only_job(db, request.job)
  local failed = history.failed_runs(db, row.id)
  local result = { ids = request.dry_run and failed or {}, refused = {} }
  for first = 1, request.dry_run and 0 or #failed, STEP do
    local last = math.min(first + STEP - 1, #failed)
    local problems = act(db, request, { row }, function(batch, jobs)
      local found = {}
      for i = first, last do
        found[i] = messages.retry(batch, jobs[1], { kind = "retry", ref = failed[i] }).problem
      end
      local detail = words.plural(#failed, "failed run")
      return found, first == 1 and { action = "retry", job_name = row.name, detail = detail } or nil
    end)
    for i = first, last do
      local refusal = problems[i] and { id = failed[i], problem = problems[i] }
      table.insert(refusal and result.refused or result.ids, refusal or failed[i])
    end
    on_progress(last, #failed)
  end
  return result
end

---@param db evhost.storage.Database
---@param request table
---@param on_progress evhost.control.Progress
function steering.retry(db, request, on_progress)
  need_one(request, "id", "job")
  need_one(request, "id", "failed")
  local id, from = request.id, request.from and tostring(request.from)
  if id and request.dry_run or from and not id then
    errors.raise("invalid", "'from' is for one run, and 'dry_run' for all that have failed")
  elseif not id then
    return retry_failed(db, request, on_progress)
  end
  local row = shapes.job_of_run(db, id)
  return act(db, request, { row }, function(batch, jobs)
    local problem =
      messages.retry(batch, jobs[1], { kind = "retry", ref = id, name = from }).problem
    if problem then
      errors.raise("declined", "%s", problem)
    end
    local detail = from and "from " .. from
    return { ids = { id }, refused = {} }, {
      action = "retry",
      job_name = row.name,
      run = id,
      detail = detail,
    }
  end)
end

---@param db evhost.storage.Database
---@param request table
function steering.send(db, request)
  local id, name = request.id, request.name
  local row = shapes.job_of_run(db, id)
  return act(db, request, { row }, function(batch, jobs)
    local message = { kind = "send", ref = id, names = { name }, value = request.value }
    if not loading.run(batch, jobs[1], id) then
      errors.raise("declined", "run %d has already ended", id)
    end
    local is_taken, problem = messages.send(batch, jobs[1], message)
    if problem then
      errors.raise("declined", "%s", problem)
    elseif not is_taken then
      local text =
        "run %d takes no value for '%s': it has one, has timed out, or is being cancelled"
      errors.raise("declined", text, id, name)
    end
    return { id = id }, { action = "send", job_name = row.name, run = id, detail = name }
  end)
end

---@param db evhost.storage.Database
---@param request table
---@param message evhost.scheduler.Message
---@param detail? string
local function tell_jobs(db, request, message, detail)
  need_one(request, "job", "all")
  local rows = request.all and db:fetch(NAMES) or storage.rows_named(db, request.job)
  return act(db, request, rows, function(batch, jobs)
    local answers = {}
    for i, job in ipairs(jobs) do
      answers[i] = { job = job.name, changed = messages[message.kind](batch, job, message) }
    end
    local ends = message.delay and shapes.time(batch.now + message.delay) or nil
    return { jobs = answers, paused_until = ends }, {
      action = message.kind,
      job_name = request.job,
      detail = detail,
    }
  end)
end

---@param db evhost.storage.Database
---@param request table
function steering.pause(db, request)
  local seconds, reason = request.duration, request.reason
  if seconds == 0 then
    errors.raise("invalid", "a pause must be longer than 0")
  end
  local length = seconds and "for " .. words.period(seconds)
  local message = { kind = "pause", reason = reason }
  message.delay = seconds and timetables.microseconds(seconds)
  return tell_jobs(
    db,
    request,
    message,
    length and reason and length .. ": " .. reason or length or reason
  )
end

---@param db evhost.storage.Database
---@param request table
function steering.resume(db, request)
  return tell_jobs(db, request, { kind = "resume" })
end

return steering
