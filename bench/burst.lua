-- Many jobs that fall due in the same second, on one host or several that share a state.
local harness = require "bench.harness"

-- The seconds that each command has needed to declare its jobs.
local leads = {}

local function attempt(command, count, hosts, due)
  local work = ("%s burst %d %d"):format(command, count, due)
  local together = harness.quote((work .. " & "):rep(hosts - 1) .. work .. " && wait")
  return harness.parse(
    harness.shell(harness.limited(harness.program "measure" .. " 1 sh -c " .. together))
  )
end

--- `stateful(command)` gives the command a new, empty state. The report has `rate`, the runs a
--- second from the due time to the last record, plus any work done ahead of that time, and `late`,
--- the 99th percentile of lateness.
return function(command, stateful, count, hosts)
  local key = command .. count .. "x" .. hosts
  leads[key] = leads[key] or 3
  local report = attempt(stateful(command), count, hosts, os.time() + leads[key])
  while report.overran do
    leads[key] = leads[key] + math.ceil(report.overran * 1.5) + 1
    assert(leads[key] < 60, "declaring the jobs takes too long")
    report = attempt(stateful(command), count, hosts, os.time() + leads[key])
  end

  local done = 0
  for _, share in ipairs(report.all.done) do
    done = done + share
  end
  assert(done == count, ("%d runs of %d jobs"):format(done, count))
  report.rate = count / harness.percentile(report.all.seconds, 1)
  return report
end
