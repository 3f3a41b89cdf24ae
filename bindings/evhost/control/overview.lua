-- Queries: how the jobs are doing.
local conditions = require "evhost.storage.conditions"
local errors = require "evhost.storage.errors"
local health = require "evhost.control.health"
local presence = require "evhost.storage.presence"
local queries = require "evhost.storage.queries"
local queue = require "evhost.control.queue"
local shapes = require "evhost.control.shapes"
local storage = require "evhost.storage"
local summarize = require "evhost.storage.summary"
local words = require "evhost.storage.words"

local overview = {}

local PAGE, LONGEST_PAGE, MOST_PROBLEMS = 100, 1000, 20

local TOTALS = [[SELECT count(*) AS jobs, CAST(sum(version) AS bigint) AS changes,
  CAST(sum(kept_retryable) AS bigint) AS failed FROM evhost_jobs WHERE namespace = $namespace]]

---@param db evhost.storage.Database
---@param view evhost.storage.Presence
---@param wanted evhost.storage.JobRow[]
---@return table[] jobs in the same order
local function describe(db, view, wanted)
  local of_name, jobs = {}, {}
  for _, job in ipairs(summarize(db, view, db:fetch(queries.job, wanted))) do
    of_name[job.name] = job
  end
  for i, row in ipairs(wanted) do
    local job = of_name[row.name]
    local last = job.last
    job.health, job.problems, job.schedule =
      health.of(job), health.problems(job), words.schedule(job)
    if last then
      last.error, last.payload = words.cut(last.error, shapes.PREVIEW), nil
    end
    job.running, jobs[i] = #job.running, job
  end
  return jobs
end

---@param db evhost.storage.Database
---@param view evhost.storage.Presence
---@param bad evhost.storage.JobRow[]
---@return { job: string?, text: string }[]
local function list_problems(db, view, bad)
  local problems, dead = {}, presence.dead_service(view)
  if not view.has_service then
    problems[1] = { text = dead and health.describe_death(dead) or "No host is running." }
  end
  for _, rest in ipairs(queue.inbox(db, view)) do
    problems[#problems + 1] = #problems < MOST_PROBLEMS // 4
        and rest.problem
        and { text = rest.problem }
      or nil
  end
  for _, job in ipairs(describe(db, view, table.move(bad, 1, MOST_PROBLEMS, 1, {}))) do
    for _, text in ipairs(job.problems) do
      problems[#problems + 1] = #problems < MOST_PROBLEMS and { job = job.name, text = text } or nil
    end
  end
  return problems
end

---@param db evhost.storage.Database
---@param view evhost.storage.Presence
---@param request table
function overview.jobs(db, view, request)
  local totals, rows = db:send(TOTALS), db:fetch(conditions.ROWS)
  local counts = { all = #rows, bad = 0, paused = 0, removed = 0, ok = 0, running = 0, waiting = 0 }
  local search, only = request.search and request.search:lower(), request.health
  local bad, found, others = {}, {}, {}
  for i, condition in ipairs((conditions.of(db, view, rows))) do
    local row, verdict = rows[i], health.of(condition)
    local running, waiting = row.running, row.unfinished - row.running
    counts[verdict] = counts[verdict] + 1
    counts.running, counts.waiting = counts.running + running, counts.waiting + waiting
    bad[#bad + 1] = verdict == "bad" and row or nil
    local is_wanted = (only or verdict) == verdict
      or only == "running" and running > 0
      or only == "waiting" and waiting > 0
    if is_wanted and (not search or row.name:lower():find(search, 1, true)) then
      local list = verdict == "bad" and found or others
      list[#list + 1] = row
    end
  end
  table.move(others, 1, #others, #found + 1, found)
  local first, hosts = math.min(request.offset or 0, #found) + 1, 0
  local last = math.min(first + math.min(request.limit or PAGE, LONGEST_PAGE) - 1, #found)
  for _, host in pairs(view.alive) do
    hosts = hosts + (host.scheduling_since and 1 or 0)
  end
  counts.failed = totals[1].failed or 0
  -- stylua: ignore
  return {
    now = shapes.time(view.now), namespace = db.name, total = #found, counts = counts,
    jobs = describe(db, view, table.move(found, first, last, 1, {})), hosts = hosts,
    problems = list_problems(db, view, bad),
  }
end

---@param db evhost.storage.Database
---@param view evhost.storage.Presence
---@param request table
function overview.job(db, view, request)
  return describe(db, view, { overview.only_job(db, request.job) })[1]
end

---@param db evhost.storage.Database
---@param name string
---@return evhost.storage.JobRow
function overview.only_job(db, name)
  local rows = storage.rows_named(db, name)
  if rows[2] then
    local message = "'%s' is a separate job on each host: name one, such as '%s'"
    errors.raise("invalid", message, name, rows[1].name)
  end
  return rows[1]
end

overview.health = health.in_view

---@param db evhost.storage.Database
---@param view evhost.storage.Presence
function overview.version(db, view)
  local totals, hosts = db:fetch(TOTALS)[1], 0
  for id, host in pairs(view.alive) do
    hosts = hosts ~ id ~ (host.scheduling_since or 0)
  end
  return { version = ("%d-%d-%x"):format(totals.jobs, totals.changes or 0, hosts) }
end

return overview
