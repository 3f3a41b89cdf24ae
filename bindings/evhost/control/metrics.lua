-- Prometheus's text format, for `evhost status --prometheus` and for /metrics.
local health = require "evhost.control.health"
local queries = require "evhost.storage.queries"
local storage = require "evhost.storage"
local summarize = require "evhost.storage.summary"
local words = require "evhost.storage.words"

local metrics = {}

-- A scrape must not wait long for a host whose loop is blocked.
local ASKING = { max_age = 5, wait = 0.25 }

-- Each has its name, its help, and its type if it is no gauge.
local OF_JOBS = {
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
local TOTALS = {
  { "attempts_total", "Attempts that have ended.", "counter" },
  { "failures_total", "Attempts that failed, timed out or were interrupted.", "counter" },
  { "duration_seconds_total", "The time that all attempts have taken.", "counter" },
}
local OF_HOSTS = {
  { "info", "The host's version." },
  { "answering", "0 if the host did not report in time, as when its loop is blocked." },
  { "running", "Attempts in progress on the host." },
  { "loop_lag_seconds", "How late the loop last ran a timer." },
  { "loop_max_lag_seconds", "The most that the loop has been late." },
  { "memory_bytes", "Resident memory." },
  { "tasks", "Tasks that wait." },
}

local ENDINGS = { [true] = "} 1", [false] = "} 0", [0] = "} 0", [1] = "} 1" }

---@param byte string
---@return string
local function spell_out(byte)
  return ("\\x%02x"):format(byte:byte())
end

---@param text string
---@return string
local function quote(text)
  if not text:find '[%c\\"\x80-\xff]' then
    return '"' .. text .. '"'
  end
  text = text:gsub(utf8.len(text) and "%c" or "[%c\x80-\xff]", spell_out)
  return '"' .. text:gsub('[\\"]', "\\%0") .. '"'
end

---@class (private) evhost.control.Series
---@field labels string without the closing brace
---@field info? string more labels, for the metric of that name
---@field [integer] number|boolean|nil a value for each metric

---@param lines string[]
---@param prefix string
---@param kinds string[][]
---@param series evhost.control.Series[]
local function add(lines, prefix, kinds, series)
  for column, kind in ipairs(kinds) do
    local name, is_info = prefix .. kind[1], kind[1] == "info"
    local part = { ("# HELP %s %s\n# TYPE %s %s"):format(name, kind[2], name, kind[3] or "gauge") }
    local start, count = "\n" .. name, 1
    for i = 1, #series do
      local value, labels = series[i][column], series[i].labels
      if value ~= nil then -- joined once, as a string for each line would take twice as long
        part[count + 1], part[count + 2] = start, is_info and labels .. series[i].info or labels
        part[count + 3], count = ENDINGS[value] or ("} " .. value), count + 3
      end
    end
    lines[#lines + 1] = table.concat(part)
  end
end

---@param job evhost.JobSummary
---@param labels string
---@return evhost.control.Series
local function series_of(job, labels)
  local last = job.last
  -- stylua: ignore
  return {
    1, health.is_good(job), job.paused, job.overdue ~= nil, job.stuck, #job.running, job.queued,
    job.waiting, job.failed, job.oldest_ready or 0, job.next, last and not job.failing,
    last and last.started, words.seconds_taken(last), labels = labels,
    info = (",schedule=%s,zone=%s"):format(quote(words.schedule(job)), quote(job.zone)),
  }
end

---@param jobs evhost.JobSummary[]
---@param hosts integer how many schedule
---@param namespace string
---@param has_totals? boolean
---@return string[] lines
function metrics.of_jobs(jobs, hosts, namespace, has_totals)
  local script, lines, series, totals = "{script=" .. quote(namespace), {}, {}, {}
  for _, job in ipairs(jobs) do
    if not job.retired or job.missed then
      -- Prometheus keeps the label `job` for itself.
      local labels = script .. ",evhost_job=" .. quote(job.name)
      series[#series + 1] = series_of(job, labels)
      totals[#totals + 1] = { job.attempts, job.failures, job.time_spent, labels = labels }
    end
  end
  local count = { { "hosts", "Hosts that are scheduling these jobs." } }
  add(lines, "evhost_", count, { { hosts, labels = script } })
  add(lines, "evhost_job_", OF_JOBS, series)
  add(lines, "evhost_job_", has_totals and TOTALS or {}, totals)
  return lines
end

---@param db evhost.storage.Database
function metrics.metrics(db)
  local series, scheduling = {}, 0
  for _, host in ipairs(require("evhost.control.hosts").hosts(db, ASKING).hosts) do
    scheduling = scheduling + (host.scheduling and 1 or 0)
    -- stylua: ignore
    series[#series + 1] = host.alive and {
      1, not host.silent, host.running, host.lag, host.max_lag, host.memory, host.task_count,
      labels = ('{script=%s,host=%s,pid="%d"'):format(quote(db.name), quote(host.name), host.pid),
      info = ",version=" .. quote(host.version or ""),
    } or nil
  end
  local jobs = storage.in_view(db, function(_, view)
    return summarize(db, view, db:fetch(queries.jobs))
  end)
  local lines = metrics.of_jobs(jobs, scheduling, db.name, true)
  add(lines, "evhost_host_", OF_HOSTS, series)
  lines[#lines + 1] = ""
  return { text = table.concat(lines, "\n") }
end

return metrics
