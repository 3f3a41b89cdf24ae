-- Many jobs that fall due in the same second, on one host or several that share a state.
local harness = require "bench.harness"
local together = require "bench.together"

-- The seconds that each command has needed to declare its jobs.
local leads = {}

local function attempt(command, new_state, count, hosts, lead)
  local state <close> = new_state()
  return together(state:use(("%s burst %d %d"):format(command, count, os.time() + lead)), hosts)
end

--- `new_state` is one of bench/states.lua's. The report has `rate`, the runs a second from the due
--- time to the last record, and `late`, the 99th percentile of lateness.
return function(command, new_state, count, hosts)
  local key = command .. count .. "x" .. hosts
  leads[key] = leads[key] or 3
  local report = attempt(command, new_state, count, hosts, leads[key])
  while report.overran do
    leads[key] = leads[key] + math.ceil(report.overran * 1.5) + 1
    assert(leads[key] < 60, "declaring the jobs takes too long")
    report = attempt(command, new_state, count, hosts, leads[key])
  end

  assert(report.done == count, ("%d runs of %d jobs"):format(report.done, count))
  report.rate = count / harness.percentile(report.all.seconds, 1)
  return report
end
