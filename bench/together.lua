-- Runs copies of a command side by side. The report's `done` and `sum` are the totals of theirs.
local harness = require "bench.harness"

return function(command, copies)
  local script = harness.quote((command .. " & "):rep(copies - 1) .. command .. " && wait")
  local measured = harness.program "measure" .. " 1 sh -c " .. script
  local report = harness.parse(harness.shell(harness.limited(measured)))
  for _, name in ipairs { "done", "sum" } do
    report[name] = 0
    for _, share in ipairs(report.all[name] or {}) do
      report[name] = report[name] + share
    end
  end
  return report
end
