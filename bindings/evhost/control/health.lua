-- What is wrong, for `evhost status`, the dashboard and alerts alike.
local conditions = require "evhost.storage.conditions"
local presence = require "evhost.storage.presence"
local queries = require "evhost.storage.queries"
local seconds = require("evhost.scheduler.timetable").seconds
local summarize = require "evhost.storage.summary"
local words = require "evhost.storage.words"

local health = {}

-- Of more bad jobs, only the names are given.
local MOST_DESCRIBED = 100

---A job that has left the script can never recover, so it counts only for work that it still owed.
---@param job evhost.JobCondition
---@return boolean
function health.is_good(job)
  if job.retired or job.missed then
    return not job.missed
  end
  local is_unattended = job.overdue or job.orphaned or job.hostless or job.ahead
  return not (job.failing or job.stuck or is_unattended)
end

---@param job evhost.JobCondition
---@return "bad"|"removed"|"paused"|"ok"
function health.of(job)
  return not health.is_good(job) and "bad"
    or job.retired and "removed"
    or job.paused and "paused"
    or "ok"
end

---@param job evhost.JobSummary
---@return string
function health.describe_running(job)
  local others = #job.running > 1 and (", %d at once"):format(#job.running) or ""
  local queued = job.queued > 0 and (", %d queued"):format(job.queued) or ""
  return words.time(job.running[#job.running].started, job.zone) .. others .. queued
end

---All that is wrong with the job itself. That the service has died is not among it.
---@param job evhost.JobSummary
---@return string[]
function health.problems(job)
  local list, zone = {}, job.zone
  if job.failing and not job.retired then
    local retry = job.retry and ", and is retried at " .. words.time(job.retry, zone) or ""
    local cause = job.last and ": " .. words.gist(job.last.error) or ""
    list[1] = "the last run failed" .. retry .. cause
  end
  list[#list + 1] = job.overdue and "overdue since " .. words.time(job.overdue, zone) or nil
  if job.missed then
    list[#list + 1] = job.retired and "no host declares it, and it still owed a run"
      or "its latest run was missed"
  end
  if job.orphaned then
    list[#list + 1] = "the only host that declared it is gone; `evhost forget` deletes it"
  end
  if job.ahead then
    local text = "it waits for the clock to pass %s; if the clock is right, use `evhost resume`"
    list[#list + 1] = text:format(words.time(job.ahead, zone))
  end
  list[#list + 1] = job.stuck and "stuck behind its run of " .. health.describe_running(job) or nil
  return list
end

---@param dead { pid: integer, machine: string }
---@return string
function health.describe_death(dead)
  return ("No host is running: pid %d on %s has died."):format(dead.pid, dead.machine)
end

---@class evhost.Health
---@field healthy boolean whether a host schedules, and no job is bad
---@field namespace string
---@field now number
---@field jobs integer
---@field hosts integer that schedule
---@field bad table<string, string> what is wrong, by job
---@field lost table[] hosts of the service that have died
---@field live table[] hosts that schedule

---@param db evhost.storage.Database
---@param view evhost.storage.Presence
---@return evhost.Health
function health.in_view(db, view)
  local rows, bad, described = db:fetch(conditions.ROWS), {}, {}
  for i, job in ipairs(conditions.of(db, view, rows)) do
    if not health.is_good(job) then
      bad[rows[i].name] = "it is not healthy"
      described[#described + 1] = #described < MOST_DESCRIBED and rows[i] or nil
    end
  end
  for _, job in ipairs(summarize(db, view, db:fetch(queries.job, described))) do
    bad[job.name] = health.problems(job)[1] or "no host is running"
  end
  local lost, live = {}, {}
  for id, host in pairs(view.by_id) do
    if view.alive[id] and host.scheduling_since then
      live[#live + 1] = presence.describe(view, host)
    elseif host.is_service and host.outcome == "died" then
      lost[#lost + 1] = presence.describe(view, host)
    end
  end
  -- stylua: ignore
  return {
    healthy = #live > 0 and next(bad) == nil, namespace = db.name, now = seconds(view.now),
    jobs = #rows, hosts = #live, bad = bad, lost = lost, live = live,
  }
end

---@param db evhost.storage.Database in a transaction
---@param now integer
---@return evhost.Health
function health.read(db, now)
  return health.in_view(db, presence.read(db, now))
end

return health
