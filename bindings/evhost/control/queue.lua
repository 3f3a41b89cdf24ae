-- Query: the runs that have not ended, and what each waits for.
local presence = require "evhost.storage.presence"
local queries = require "evhost.storage.queries"
local schema = require "evhost.storage.schema"
local shapes = require "evhost.control.shapes"
local storage = require "evhost.storage"
local words = require "evhost.storage.words"

local queue = {}

local time = shapes.time

local PAGE, MOST_COUNTED = 50, 100000

local BUSY_JOBS = [[SELECT id, name, running, unfinished, ready, overlapping, paused, paused_until,
  limited, rate_used, host FROM evhost_jobs
  WHERE namespace = $namespace AND unfinished > 0 ORDER BY name]]
local RUNS = [[SELECT id, job, status, source, due, ready, since, started, attempt, priority,
  key, lock, turn, mark, host, substr(payload, 1, 256) AS payload
  FROM evhost_runs WHERE job = :job AND ]]

-- In the order in which a job's runs are listed, until there are enough.
local PARTS = {
  RUNS .. "host <> 0 AND status = 'running' LIMIT :count",
  RUNS .. "in_overlap = 1 AND status <> 'running' LIMIT :count",
  RUNS .. schema.READY .. " ORDER BY host, priority DESC, ready, id LIMIT :count",
  RUNS .. schema.NOT_READY .. " AND ready IS NULL LIMIT :count",
  RUNS .. schema.NOT_READY .. " AND ready IS NOT NULL ORDER BY ready LIMIT :count",
}
local WITH_KEY = { RUNS .. "key = :key LIMIT :count" }

local AWAITED_STEPS = [[SELECT run, name, kind, callee FROM evhost_steps
  WHERE run = :id AND status = 'waiting' LIMIT 3]]
local AWAITED_LIMITS =
  "SELECT name FROM evhost_limits WHERE job = :id AND waiting_since IS NOT NULL"
local IN_INBOX = [[SELECT count(*) AS count FROM (SELECT 1 FROM evhost_inbox
  WHERE namespace = :namespace_text AND job = :job_text LIMIT :count) AS found]]

local STEP_WORDS = {
  sleep = "the end of the sleep '%s'",
  receive = "a value for '%s'",
  call = "the call '%s' (run %d)",
}
local FIXED_WORDS = {
  delayed = "its time",
  retrying = "its next attempt",
  queued = "the run before it",
}

---@param db evhost.storage.Database
---@param view evhost.storage.Presence
---@param row evhost.storage.JobRow
---@return string
local function obstacle_of_job(db, view, row)
  if row.paused and (row.paused_until or math.maxinteger) > view.now then
    return "the end of the job's pause"
  elseif not view.alive[row.host] then
    return view.has_service and "a host that declares the job" or "a host"
  end
  local limit = row.limited and db:one(AWAITED_LIMITS, row)
  return limit and ("room in the limit '%s'"):format(limit.name)
    or row.rate_used and "room in the job's rate or concurrency"
    or row.running > 0 and "room in the job's concurrency"
    or "a host to start it"
end

---@param db evhost.storage.Database
---@param view evhost.storage.Presence
---@param row evhost.storage.JobRow
---@param runs evhost.storage.Run[] of that job
---@return table<evhost.storage.Run, string> phrases that complete "it waits for"
function queue.obstacles(db, view, row, runs)
  local phrases, suspended, awaited, holders, of_job = {}, {}, {}, {}, nil
  for _, run in ipairs(runs) do
    suspended[#suspended + 1] = run.status == "suspended" and run or nil
  end
  for _, step in ipairs(db:fetch(AWAITED_STEPS, suspended)) do
    local text = STEP_WORDS[step.kind]:format(step.name, step.callee)
    awaited[step.run] = awaited[step.run] and awaited[step.run] .. ", " .. text or text
  end
  for _, run in ipairs(runs) do
    local phrase = FIXED_WORDS[run.status] or awaited[run.id] ---@type string?
    if run.status == "running" then
      phrase = not view.alive[run.host] and "a host to take it over, as its own has died"
        or run.mark == "cancelled" and "its host to stop it"
        or nil
    elseif run.status == "ready" then
      of_job = of_job or obstacle_of_job(db, view, row)
      phrase = of_job
    elseif run.status == "blocked" and run.turn then
      holders[run.lock] = holders[run.lock] or db:one(queries.first_in_lock, run)
      phrase = ("the lock '%s', which run %d has"):format(run.lock, holders[run.lock].id)
    elseif run.status == "blocked" then
      phrase = "the run before it with its key"
    end
    phrases[run] = phrase
  end
  return phrases
end

---Shares the places in a list among jobs, so that a long backlog hides no short one.
---@param rows evhost.storage.JobRow[]
---@param limit integer
---@return { job: integer, count: integer }[]
local function share(rows, limit)
  local sorted, wanted = table.move(rows, 1, math.min(#rows, limit), 1, {}), {}
  table.sort(sorted, function(a, b)
    return a.unfinished < b.unfinished
  end)
  for i, row in ipairs(sorted) do
    wanted[i] = { job = row.id, count = math.min(row.unfinished, limit // (#sorted - i + 1)) }
    limit = limit - wanted[i].count
  end
  return wanted
end

---@param db evhost.storage.Database
---@param rows evhost.storage.JobRow[]
---@param request table
---@return table<integer, evhost.storage.Run[]> by job
local function read_runs(db, rows, request)
  local wanted, of_job = share(rows, request.key and math.maxinteger or request.limit or PAGE), {}
  for _, part in ipairs(request.key and WITH_KEY or PARTS) do
    local open = {}
    for _, job in ipairs(wanted) do
      of_job[job.job] = of_job[job.job] or {}
      local left = job.count - #of_job[job.job]
      open[#open + 1] = left > 0 and { job = job.job, count = left, key = request.key } or nil
    end
    for _, run in ipairs(db:fetch(part, open)) do
      table.insert(of_job[run.job], run)
    end
  end
  return of_job
end

---The rows that other programs have left in evhost_inbox.
---@param db evhost.storage.Database
---@param view evhost.storage.Presence
---@param name? string
---@return { job: string, count: integer, known: boolean, problem: string? }[]
function queue.inbox(db, view, name)
  local list, wanted = {}, { namespace_text = db.name, count = MOST_COUNTED }
  for _, found in ipairs(db:fetch(queries.inbox_jobs, { utf8.len(db.name) and wanted or nil })) do
    if (name or found.name) == found.name and #list < PAGE then
      wanted.job_text = found.name
      local row, count = db:one(queries.job_named, found), db:one(IN_INBOX, wanted).count
      local rest = { job = found.name, count = count }
      rest.known = row ~= nil and not presence.absence(view, row)
      if not rest.known then
        local text = "evhost_inbox has %s for job '%s', which no host declares"
        rest.problem = text:format(words.plural(count, "row"), words.cut(found.name, 200))
      end
      list[#list + 1] = rest
    end
  end
  return list
end

---@param db evhost.storage.Database
---@param view evhost.storage.Presence
---@param request table
function queue.queue(db, view, request)
  local rows = request.job and storage.rows_named(db, request.job) or db:fetch(BUSY_JOBS)
  local of_job, running, waiting, jobs, total = read_runs(db, rows, request), {}, {}, {}, 0
  for i, row in ipairs(rows) do
    local later = row.unfinished - row.running - row.ready
    jobs[i] = { job = row.name, running = row.running, ready = row.ready, later = later }
    total = total + row.unfinished
    local runs = of_job[row.id]
    local phrases = runs and queue.obstacles(db, view, row, runs)
    for _, run in ipairs(runs or {}) do
      local host = view.by_id[run.host]
      -- stylua: ignore
      table.insert(run.status == "running" and running or waiting, {
        id = run.id, job = row.name, status = run.status, source = run.source, due = time(run.due),
        ready = time(run.ready), since = time(run.since), started = time(run.started),
        attempt = run.attempt, priority = run.priority, key = run.key, lock = run.lock,
        host = host and host.name, host_id = host and tostring(host.id),
        payload = words.cut(run.payload, shapes.PREVIEW), waits_for = phrases[run],
      })
    end
  end
  local runs = table.move(waiting, 1, #waiting, #running + 1, running)
  return { runs = runs, total = total, jobs = jobs, inbox = queue.inbox(db, view, request.job) }
end

return queue
