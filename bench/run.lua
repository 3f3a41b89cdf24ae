-- Runs the rows of bench/rows/ and reports them. docs/performance.md describes the method.
--
-- A row has a `name`, a `title`, `contenders`, `targets`, a `unit` (seconds by default) and
-- `sample(command, who)`, which does the work once and returns a report. The row's figure is the
-- report's `figure`, or what the row's `field` names. A row with `from` reads another row's reports
-- instead. A contender marked `reference` is something to compare with, but no peer.
package.path = "./?.lua;" .. package.path
local chart = require "bench.chart"
local harness = require "bench.harness"
local tables = require "bench.tables"

local SECTIONS = { "loop", "io", "servers", "jobs", "queue", "load", "service" }
local OURS = { evhost = true, module = true }
local MIN_ROUNDS, MAX_ROUNDS, ROW_SECONDS, FAR_BEHIND = 3, 7, 12, 2

local fixed_rounds = tonumber(os.getenv "RUNS" or "")
local results, failures = {}, 0

local function wanted(name, variable)
  return name:find(os.getenv(variable) or "") ~= nil
end

local function cost(row, figure)
  return row.unit == "rate" and 1 / figure or figure
end

local function median_of(reports, field)
  local values = {}
  for _, report in ipairs(reports) do
    values[#values + 1] = report[field]
  end
  return values[1] and harness.median(values)
end

local function summarize(row, reports)
  local result = { row = row, reports = reports, figures = {}, memory = {} }
  for _, contender in ipairs(row.contenders) do
    local who = contender[1]
    local figure = median_of(reports[who] or {}, row.field or "figure")
    result.figures[who] = figure
    result.memory[who] = row.show_memory and figure and median_of(reports[who], "memory") or nil
    if figure and not OURS[who] and not contender.reference then
      local best = result.figures[result.best_peer]
      if not best or cost(row, figure) < cost(row, best) then
        result.best_peer = who
      end
    end
  end
  return result
end

-- A peer this far behind cannot become the best one, so more rounds of it would only take time.
local function far_behind(result, who)
  local row, figure, best = result.row, result.figures[who], result.figures[result.best_peer]
  return not OURS[who] and figure and best and cost(row, figure) > FAR_BEHIND * cost(row, best)
end

local function sample(row, reports, who, command)
  local ok, report = pcall(row.sample, command, who)
  if ok then
    table.insert(reports[who], report)
  elseif tostring(report):find "interrupted!" then
    error(report, 0)
  else
    io.stderr:write(("%s, %s: %s\n"):format(row.name, who, report))
    failures = failures + 1
    reports[who] = { failed = true }
  end
end

local function run_row(row)
  local reports, started = {}, os.time()
  for round = 1, fixed_rounds or row.rounds or MAX_ROUNDS do
    local so_far = summarize(row, reports)
    for turn = 1, #row.contenders do
      -- Each round starts with a different contender.
      local who, command = table.unpack(row.contenders[(turn + round - 2) % #row.contenders + 1])
      reports[who] = reports[who] or {}
      local may_sit_out = not fixed_rounds and round > 2
      local skip = reports[who].failed or may_sit_out and far_behind(so_far, who)
      if wanted(who, "WHO") and not skip then
        sample(row, reports, who, command)
      end
    end
    if not fixed_rounds and round >= MIN_ROUNDS and os.time() - started >= ROW_SECONDS then
      break
    end
  end
  return reports
end

local function run_section(name)
  local section = require("bench.rows." .. name)
  local _ <close> = section.finish and setmetatable({}, { __close = section.finish })
  local done = { title = section.title }
  for _, row in ipairs(section) do
    if wanted(row.from or row.name, "ROWS") then
      local result = summarize(row, row.from and results[row.from].reports or run_row(row))
      results[row.name] = result
      done[#done + 1] = result
      io.stderr:write(tables.progress(result, results), "\n")
    end
  end
  return done
end

local function write(path, text)
  local file <close> = assert(io.open(path, "w"))
  assert(file:write(text))
end

local function publish(markdown, svg)
  local page = harness.shell "cat docs/performance.md"
  local before, after = page:match "^(.*<!%-%- results %-%->\n).*(<!%-%- end of results %-%->.*)$"
  assert(before, "docs/performance.md has lost its result markers")
  write("docs/performance.md", before .. "\n" .. markdown .. "\n" .. after)
  write("docs/performance.svg", svg)
end

local scratch = harness.quote(harness.scratch)
harness.shell(("rm -rf %s && mkdir -p %s"):format(scratch, scratch))
local sections = {}
for index, name in ipairs(SECTIONS) do
  sections[index] = run_section(name)
end
harness.shell("rm -rf " .. scratch)
assert(next(results), "ROWS matches no row")

local markdown, svg = tables.markdown(sections, results), chart(sections)
write(harness.build .. "/bench/results.md", markdown)
write(harness.build .. "/bench/performance.svg", svg)
io.write("\n", markdown)
if failures == 0 and os.getenv "PUBLISH" then
  publish(markdown, svg)
end
os.exit(failures == 0)
