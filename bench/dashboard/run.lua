-- Usage: evhost bench/dashboard/run.lua STATE
-- How long each view's data takes with 10,000 jobs and 1,000,000 stored runs, and how late runs
-- start while 50 pages are open. A STATE that does not exist is filled first.
local ev = require "evhost"
local fs = require "evhost.fs"
local http = require "evhost.http"
local json = require "evhost.json"

local PAGES, REFRESH, SECONDS, ROUNDS = 50, 1.1, 15, 9

local EVHOST, SERVICE = arg[-1], arg[0]:gsub("run%.lua$", "service.lua")
local env = { EVHOST_STATE = assert(arg[1], "give the state's file"), EVHOST_TOKEN = "benchmark" }

if not fs.stat(arg[1]) then
  ev.exec { EVHOST, "--name", "bench", SERVICE, "fill", env = env, stderr = false }
end

local addresses = ev.channel(1)
local function read_log(line)
  local url = line:match "http://%S+"
  return url and addresses:send(url)
end
local _ <close> = assert(ev.process {
  EVHOST,
  "--name",
  "bench",
  "--dashboard",
  "0",
  SERVICE,
  env = env,
  stderr = read_log,
})
local url = addresses:recv()

local function get(path, is_refresh)
  local headers =
    { Authorization = "Bearer benchmark", ["X-Evhost-Refresh"] = is_refresh and "1" or nil }
  return assert(http.request { url = url .. path, headers = headers }).body
end

local function together(paths, is_refresh)
  ev.group(function(group)
    for _, path in ipairs(paths) do
      group:spawn(get, "api/" .. path, is_refresh)
    end
  end)
end

local function overview(query, is_refresh)
  local path = "api/timeline?span=24h"
  for _, job in ipairs(json.decode(get("api/jobs?limit=50&" .. query, is_refresh)).jobs) do
    path = path .. "&jobs=" .. job.name
  end
  get(path, is_refresh)
end

-- Each makes the requests that the page makes for it. `n` makes one page differ from another.
-- stylua: ignore
local VIEWS = {
  { "overview", function(n, r) overview("offset=" .. 50 * n, r) end },
  { "overview, searching", function(n, r) overview("search=job-" .. n, r) end },
  { "a job", function(n, r)
    local job = "job-" .. n
    together({ "jobs/" .. job, "jobs/" .. job .. "/chart", "queue?limit=5&job=" .. job,
      "actions?limit=5&job=" .. job, "runs?limit=25&job=" .. job }, r)
  end },
  { "runs that failed", function(_, r) together({ "runs?limit=25&status=failed" }, r) end },
  { "runs, by text", function(n, r) together({ "runs?limit=25&text=none" .. n }, r) end },
  { "a run", function(n, r) together({ "runs/" .. 1000 * n }, r) end },
  { "queue", function(_, r) together({ "queue?limit=100" }, r) end },
  { "hosts", function(_, r) together({ "hosts?tasks=1&wait=0", "queue?limit=200" }, r) end },
}

local function at(sorted, part)
  return 1000 * sorted[math.ceil(#sorted * part)]
end

local function time_view(name, view)
  local times = {}
  for n = 1, ROUNDS do
    local began = ev.now()
    view(n)
    times[n] = ev.now() - began
  end
  table.sort(times)
  print(("%-32s median %6.1f ms, longest %6.1f ms"):format(name, at(times, 0.5), at(times, 1)))
end

local function time_starts(pages)
  local began, loads = ev.time(), 0
  ev.timeout(SECONDS, ev.group, function(group)
    for n = 1, pages do
      group:spawn(function()
        ev.sleep(REFRESH * n / pages)
        while true do
          VIEWS[n % #VIEWS + 1][2](n, true)
          loads = loads + 1
          ev.sleep(REFRESH)
        end
      end)
    end
    ev.sleep(math.huge)
  end)
  local delays = {}
  for _, run in ipairs(json.decode(get("api/runs?job=probe&limit=1000&since=" .. began)).runs) do
    delays[#delays + 1] = run.result
  end
  table.sort(delays)
  local text = "%2d pages (%3d refreshes): runs start %.1f ms late, 99%% within %.1f ms"
  print(text:format(pages, loads, at(delays, 0.5), at(delays, 0.99)))
end

ev.sleep "5s" -- for the host to declare its jobs
for _, view in ipairs(VIEWS) do
  time_view(view[1], view[2])
end
time_view("/metrics", function()
  get "metrics"
end)
time_starts(0)
time_starts(PAGES)
