-- Times what the dashboard asks of a large state: 10,000 jobs and 1,000,000 records, of which one
-- job has half. Usage: evhost --state WHERE --name NAME bench/views.lua
-- The first time, it logs a great deal, as it fills the state by running the jobs.
local control = require "evhost.control"
local ev = require "evhost"
local storage = require "evhost.storage"

local JOBS, EACH, BUSY, BACKLOG, TRIES = 10000, 50, 500000, 100000, 7

local function work(run)
  if run.payload.order % 1000 == 999 then
    run:fail "the server is busy"
  end
end

local function orders(first, count)
  local payloads = {}
  for i = 1, count do
    payloads[i] = { order = first + i }
  end
  return payloads
end

local jobs, names = {}, {}
for i = 1, JOBS do
  local cron = ("%d %d * * *"):format(i % 60, i // 60 % 24)
  jobs[i] = ev.job { name = ("job-%05d"):format(i), cron = cron, concurrency = 50, run = work }
  names[i] = i <= 50 and jobs[i].name or nil
end
local busy = ev.job { name = "busy", keep = BUSY, concurrency = 1000, run = work }
require("evhost.jobs").wait_ready()

local settings = require("evhost.internal").settings
local location = assert(storage.locate { state = settings.state, name = settings.name })

local function ask(name, request)
  return assert(control.call(location, name, request))
end

if ask("job", { job = "busy" }).attempts == 0 then
  for first = 0, JOBS - 1, 200 do
    ev.group(function(group)
      for i = first + 1, first + 200 do
        group:spawn(jobs[i].enqueue_all, jobs[i], orders(i * EACH - 1, EACH))
      end
    end)
    local ids = busy:enqueue_all(orders(first * EACH, BUSY // 50))
    busy:wait(ids[#ids])
  end
  busy:enqueue_all(orders(0, BACKLOG), { after = "365d" })
end

local id = ask("runs", { job = "busy" }).runs[1].id
for _, view in ipairs {
  { "overview", "jobs", {} },
  { "overview, searched", "jobs", { search = "job-099" } },
  { "timeline of 50 jobs", "timeline", { jobs = names } },
  { "a job", "job", { job = "busy" } },
  { "its chart", "chart", { job = "busy" } },
  { "its runs", "runs", { job = "busy" } },
  { "its failed runs", "runs", { job = "busy", status = "failed" } },
  { "its runs before a time", "runs", { job = "busy", before = "1m" } },
  { "its runs of no host", "runs", { job = "busy", host = "none" } },
  { "its runs with no such text", "runs", { job = "busy", text = "none" } },
  { "its runs with a key", "runs", { job = "busy", key = "none" } },
  { "all runs", "runs", {} },
  { "all failed runs", "runs", { status = "failed" } },
  { "all runs with no such text", "runs", { text = "none" } },
  { "queue", "queue", {} },
  { "a run", "run", { id = id } },
  { "its output", "output", { id = id } },
  { "hosts", "hosts", { wait = 0 } },
  { "health", "health", {} },
  { "version", "version", {} },
  { "metrics", "metrics", {} },
} do
  local times = {}
  for i = 1, TRIES do
    ev.sleep(0.01)
    local began = select(2, require("evhost.thread").clock())
    assert(ev.offload("evhost.control", "call", location, view[2], view[3]))
    times[i] = (select(2, require("evhost.thread").clock()) - began) / 1000
  end
  table.sort(times)
  print(("%-28s best %6.1f ms, median %6.1f ms"):format(view[1], times[1], times[TRIES // 2 + 1]))
end
ev.exit(0)
