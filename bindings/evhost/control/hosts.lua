-- Query: the hosts, with what they report of themselves. They report only when they are asked.
local duration = require "evhost.duration"
local json = require "evhost.json"
local presence = require "evhost.storage.presence"
local queries = require "evhost.storage.queries"
local storage = require "evhost.storage"
local thread = require "evhost.thread"
local time = require("evhost.control.shapes").time

local hosts = {}

local MAX_AGE, WAIT, LONGEST_WAIT = 2, 1, 10
local FIRST_PAUSE, LONGEST_PAUSE = 0.002, 0.05
local DEAD_LISTED_FOR = 86400 * 1000000

local TIMES = "SELECT host, time FROM evhost_reports WHERE namespace = $namespace"
local REPORTS = "SELECT host, time, report FROM evhost_reports WHERE namespace = $namespace"
local WITHDRAW = "DELETE FROM evhost_notices WHERE host = :host AND job IS NULL AND step = :step"
local BUSY_JOBS = "SELECT id FROM evhost_jobs WHERE namespace = $namespace AND running > 0"
local RUNNING = [[SELECT host FROM evhost_runs
  WHERE job = :id AND host <> 0 AND status = 'running']]

---@param db evhost.storage.Database
---@return table<integer, integer> by host
local function report_times(db)
  local times = {}
  for _, found in ipairs(db:fetch(TIMES)) do
    times[found.host] = found.time
  end
  return times
end

---@param db evhost.storage.Database
---@param view evhost.storage.Presence
---@param max_age number
---@return { host: integer, time: integer? }[] notices for the hosts whose reports are too old
local function find_stale(db, view, max_age)
  local times, stale = report_times(db), {}
  for id in pairs(view.alive) do
    if not times[id] or math.abs(view.now - times[id]) >= max_age * 1e6 then
      stale[#stale + 1] = { host = id, step = "report", time = times[id] }
    end
  end
  return stale
end

---@param db evhost.storage.Database
---@param notices { host: integer, time: integer? }[]
---@param patience number seconds
---@return table<integer, true> silent hosts
local function ask(db, notices, patience)
  db:begin(true)
  db:send(WITHDRAW, notices)
  db:send(queries.add_notice, notices)
  db:announce {}
  db:commit()
  local deadline, pause, silent = select(2, thread.clock()) + patience * 1e6, FIRST_PAUSE, {}
  while patience > 0 do
    duration.sleep(pause)
    local times = report_times(db)
    for _, notice in ipairs(notices) do
      silent[notice.host] = times[notice.host] == notice.time or nil
    end
    if not next(silent) or select(2, thread.clock()) >= deadline then
      break
    end
    pause = math.min(2 * pause, LONGEST_PAUSE)
  end
  return silent
end

---The innermost line that is the script's, and not evhost's.
---@param traceback string
---@return string?
local function place_in(traceback)
  for file, line in traceback:gmatch "\n\t([^\n]-):(%d+):" do
    if not file:find "evhost/[%l_/]+%.lua$" then
      return file .. ":" .. line
    end
  end
  return nil
end

---@param host table
---@param stored { time: integer, report: string }
---@param has_tasks? boolean
local function add_report(host, stored, has_tasks)
  local report, tasks = json.decode(stored.report), {}
  for name in ("version lag max_lag memory lua_memory"):gmatch "%S+" do
    host[name] = report[name]
  end
  host.reported, host.task_count = time(stored.time), report.task_count
  for _, task in ipairs(report.tasks) do
    local where, since = place_in(task.traceback), host.reported - task.waited
    if not where and (task.own or task.traceback:find "evhost/dashboard/") then
      host.task_count = host.task_count - 1
    else
      table.insert(
        tasks,
        { kind = task.kind, where = where, traceback = task.traceback, since = since }
      )
    end
  end
  table.sort(tasks, function(a, b)
    return a.since < b.since
  end)
  host.tasks = has_tasks and tasks or nil
end

---@param db evhost.storage.Database
---@param view evhost.storage.Presence
---@param silent table<integer, true>
---@param has_tasks? boolean
local function list(db, view, silent, has_tasks)
  local listed, of_id = {}, {}
  for id, stored in pairs(view.by_id) do
    local is_missed = stored.outcome ~= "left" and stored.is_service
    if view.alive[id] or is_missed and view.now - (stored.ended or view.now) < DEAD_LISTED_FOR then
      local host = presence.describe(view, stored) --[[@as table]]
      host.running, host.silent, of_id[id], listed[#listed + 1] = 0, silent[id], host, host
    end
  end
  for _, run in ipairs(db:fetch(RUNNING, db:fetch(BUSY_JOBS))) do
    local host = of_id[run.host]
    if host then
      host.running = host.running + 1
    end
  end
  for _, stored in ipairs(db:fetch(REPORTS)) do
    if view.alive[stored.host] then
      add_report(of_id[stored.host], stored, has_tasks)
    end
  end
  table.sort(listed, function(a, b)
    return a.alive and not b.alive or a.alive == b.alive and a.started < b.started
  end)
  return { now = time(view.now), hosts = listed }
end

---@param db evhost.storage.Database
---@param request table
function hosts.hosts(db, request)
  local stale = storage.in_view(db, find_stale, request.max_age or MAX_AGE)
  local silent = stale[1] and ask(db, stale, math.min(request.wait or WAIT, LONGEST_WAIT)) or {}
  return (storage.in_view(db, list, silent, request.tasks))
end

return hosts
