-- Tells the engine what has ended and what to start, with all that it needs to know of each.
local attempts = require "evhost.scheduler.attempts"
local output = require "evhost.storage.output"
local queries = require "evhost.storage.queries"
local steps = require "evhost.scheduler.steps"
local pack = require("evhost.thread").pack

local events = {}

---@class evhost.scheduler.Details
---@field states table<integer, string> by job
---@field steps table<integer, table<string, evhost.jobs.SavedStep>> by run

---@param batch evhost.scheduler.Batch
---@return evhost.scheduler.Details
function events.read_details(batch)
  local stateful, stepped, printed, is_listed = {}, {}, {}, {}
  ---@param row evhost.storage.JobRow
  local function want_state(row)
    if not is_listed[row] then
      stateful[#stateful + 1], is_listed[row] = row, true
    end
  end
  for at = 1, #batch.started do
    local run = batch.started[at]
    if run.row.has_state then
      want_state(run.row)
    end
    if run.has_steps then
      stepped[#stepped + 1] = run
    end
  end
  for at = 1, #batch.reports do
    local report = batch.reports[at]
    local job, record = report.job, report.record
    if report.is_wanted and job.policy.has_hooks and job.row.has_state then
      want_state(job.row)
    end
    if report.is_wanted and record.output_size and not record.output then
      printed[#printed + 1] = record
    end
  end
  local found_states, found_steps =
    batch:ask(queries.job_state, stateful), batch:ask(queries.steps, stepped)
  if stateful[1] or stepped[1] or printed[1] then
    batch:flush()
    output.read(batch.db, printed)
  end
  local states, saved = {}, {}
  for _, found in ipairs(found_states) do
    states[found.job] = found.value
  end
  for _, step in ipairs(found_steps) do
    steps.expire(batch, step)
    saved[step.run] = saved[step.run] or {}
    saved[step.run][step.name] = steps.for_engine(batch, step)
  end
  return { states = states, steps = saved }
end

---@param batch evhost.scheduler.Batch
---@param details evhost.scheduler.Details
function events.describe(batch, details)
  local list, states, saved = batch.events, details.states, details.steps
  for at = 1, #batch.reports do
    local report = batch.reports[at]
    local job, record, is_wanted = report.job, report.record, report.is_wanted
    -- stylua: ignore
    list[#list + 1] = pack("ended", job.name, report.hooks, report.is_awaited, report.retry_in,
      report.previous, is_wanted and job.policy.has_hooks and states[job.id], record.run,
      record.status, record.source, record.due, record.attempt, record.started, record.finished,
      record.host_name, record.error, record.count, record.last_due, record.key,
      is_wanted and record.payload, is_wanted and record.result, is_wanted and record.output)
  end
  for at = 1, #batch.started do
    local run = batch.started[at]
    local row = run.row --[[@as evhost.storage.JobRow]]
    local resumption = (run.used or run.has_steps)
      and { used = run.used, printed = run.output_size, steps = saved[run.id] }
    -- stylua: ignore
    list[#list + 1] = pack("start", row.name, run.id, batch.host, run.due, run.attempt, run.source,
      states[row.id], run.payload, resumption)
    if run.mark == "replaced" then -- by a later trigger of this very batch
      list[#list + 1] = pack("stop", run.id, attempts.REPLACED)
    end
  end
end

return events
