-- 10,000 jobs, and one that notes how late it starts. With the argument "fill", it gives each of
-- them 100 runs and ends.
local ev = require "evhost"

local JOBS, RUNS, AT_ONCE = 10000, 100, 20

local function work(run)
  if run.id % 97 == 0 then
    return nil, "the server is busy"
  end
end

local jobs = {}
for i = 1, JOBS do
  local cron = ("%d 3 1 1 *"):format(i % 60)
  jobs[i] = ev.job { name = "job-" .. i, cron = cron, overlap = "allow", run = work }
end

local function fill(first)
  local payloads = {}
  for i = 1, RUNS do
    payloads[i] = { order = i }
  end
  for i = first, JOBS, AT_ONCE do
    jobs[i]:wait(jobs[i]:enqueue_all(payloads)[RUNS])
  end
end

if arg[1] == "fill" then
  ev.group(function(group)
    for first = 1, AT_ONCE do
      group:spawn(fill, first)
    end
  end)
  ev.exit(0)
end

ev.job {
  name = "probe",
  every = "50ms",
  run = function(run)
    run.result = ev.time() - run.due
  end,
}
