-- evhost status --prometheus: gauges in the text format.
local health = require "evhost.cli.health"
local output = require "evhost.cli.output"
local show = require "evhost.cli.show"

local GAUGES = {
  { "info", "The job's schedule and zone." },
  { "healthy", "0 if `evhost status` would exit 1 for the job." },
  { "paused", "Whether the job is paused." },
  { "overdue", "Whether an occurrence has waited over a minute for a host." },
  { "stuck", "Whether an occurrence was skipped or queued behind a run that still goes on." },
  { "running", "Attempts in progress." },
  { "queued", "Occurrences that wait for an earlier run." },
  { "waiting", "Runs that have not ended, and are not running." },
  { "failed", "Failed runs that are kept for a retry." },
  { "oldest_ready_seconds", "How long the oldest run that could start has waited." },
  { "next_run_timestamp_seconds", "When the job next starts." },
  { "last_run_success", "Whether the last attempt succeeded." },
  { "last_run_timestamp_seconds", "When the last attempt started." },
  { "last_run_duration_seconds", "How long the last attempt took." },
}

local NUMBERS = { [true] = "1", [false] = "0" }

---@param text string
---@return string
local function quote(text)
  return '"' .. output.safe(text):gsub('[\\"]', "\\%0") .. '"'
end

---@param job evhost.JobSummary
---@return (number|boolean?)[] values in the order of GAUGES
local function values_of(job)
  local last = job.last
  return {
    1,
    health.is_good(job),
    job.paused,
    job.overdue ~= nil,
    job.stuck,
    #job.running,
    job.queued,
    job.waiting,
    job.failed,
    job.oldest_ready or 0,
    job.next,
    last and not health.has_failed(job),
    last and last.started,
    show.seconds_taken(last),
  }
end

---@param name string
---@param help string
local function declare(name, help)
  output.line(("# HELP %s %s\n# TYPE %s gauge"):format(name, help, name))
end

---@param jobs evhost.JobSummary[]
---@param hosts evhost.HostStatus[]
---@param namespace string
return function(jobs, hosts, namespace)
  local script, listed, labels, values = "{script=" .. quote(namespace), {}, {}, {}
  for _, job in ipairs(jobs) do
    if not job.retired or job.missed then
      local at = #listed + 1
      -- Prometheus keeps the label `job` for itself.
      labels[at] = script .. ",evhost_job=" .. quote(job.name)
      listed[at], values[at] = job, values_of(job)
    end
  end
  declare("evhost_hosts", "Hosts that are scheduling these jobs.")
  output.line(("evhost_hosts%s} %d"):format(script, #hosts))
  for column, gauge in ipairs(GAUGES) do
    local name = "evhost_job_" .. gauge[1]
    declare(name, gauge[2])
    for at, job in ipairs(listed) do
      local value, more = values[at][column], ""
      if gauge[1] == "info" then
        more = (",schedule=%s,zone=%s"):format(quote(show.schedule(job)), quote(job.zone))
      end
      if value ~= nil then
        output.line(name .. labels[at] .. more .. "} " .. (NUMBERS[value] or value))
      end
    end
  end
end
