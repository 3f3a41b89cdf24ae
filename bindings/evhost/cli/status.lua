-- evhost status: how each job is doing, and whether a host is running.
local health = require "evhost.control.health"
local output = require "evhost.cli.output"
local show = require "evhost.cli.show"
local state = require "evhost.cli.state"

local MARKS = {
  ok = "+",
  failed = "x",
  timeout = "t",
  interrupted = "i",
  skipped = "s",
  missed = "m",
  cancelled = "c",
  snoozed = "z",
}

local PAINTED_MARKS, MARK_BYTES = {}, {}
for status, mark in pairs(MARKS) do
  PAINTED_MARKS[mark], MARK_BYTES[status] = show.paint_status(status, mark), mark:byte()
end

local COLUMNS = {
  { title = "JOB" },
  { title = "SCHEDULE" },
  { title = "ZONE" },
  { title = "NEXT RUN" },
  { title = "LAST RUN" },
  { title = "RESULT", paint = show.paint_status },
  { title = "TOOK" },
  {
    title = "RECENT",
    paint = function(strip)
      return (strip:gsub(".", PAINTED_MARKS))
    end,
  },
}

local marks = {} -- reused for each row

---@param job evhost.JobSummary
---@return string[]
local function row_of(job)
  local recent, last = job.recent, job.last
  for i = 1, #recent do
    marks[i] = MARK_BYTES[recent[i]]
  end
  return {
    job.name,
    show.schedule(job),
    job.zone,
    job.retired and "removed" or job.paused and "paused" or show.time(job.next, job.zone),
    show.time(last and last.started, job.zone),
    last and last.status or "-",
    show.took(last),
    recent[1] and string.char(table.unpack(marks, 1, #recent)) or "-",
  }
end

---@param job evhost.JobSummary
---@param colour string
---@param text string
local function remark(job, colour, text)
  output.line(output.paint(output.safe(job.name .. ": " .. text), colour))
end

---@param job evhost.JobSummary
local function print_remarks(job)
  for _, problem in ipairs(health.problems(job)) do
    remark(job, "red", problem)
  end
  if job.paused_until or job.pause_reason then
    local ends = job.paused_until and " until " .. show.time(job.paused_until, job.zone) or ""
    remark(job, "yellow", "paused" .. ends .. (job.pause_reason and ": " .. job.pause_reason or ""))
  end
  if job.waiting > job.queued + (job.retry and 1 or 0) or job.failed > 0 or job.oldest_ready then
    local age = job.oldest_ready
      and "; the oldest has been ready for " .. show.period(math.ceil(job.oldest_ready))
    local text = ("%d waiting, %d running, %d failed"):format(job.waiting, #job.running, job.failed)
    remark(job, "cyan", text .. (age or ""))
  end
  if job.running[1] and not job.stuck then
    remark(job, "cyan", "running since " .. health.describe_running(job))
  end
end

---@param jobs evhost.JobSummary[]
---@param hosts evhost.HostStatus[]
---@param dead? evhost.HostStatus
local function print_for_people(jobs, hosts, dead)
  local rows = {}
  for i, job in ipairs(jobs) do
    rows[i] = row_of(job)
  end
  output.table(COLUMNS, rows)
  output.line ""
  for _, job in ipairs(jobs) do
    print_remarks(job)
  end
  for _, host in ipairs(hosts) do
    local text = "A host is running: pid %d on %s, since %s."
    output.line(text:format(host.pid, output.safe(host.machine), show.time(host.started)))
  end
  if dead then
    output.line(output.paint(output.safe(health.describe_death(dead)), "red"))
  elseif not hosts[1] then
    output.line(output.paint("No host is running.", "yellow"))
  end
end

---@param jobs evhost.JobSummary[]
---@param hosts evhost.HostStatus[]
local function print_json(jobs, hosts)
  local json = require "evhost.json"
  for _, job in ipairs(jobs) do
    output.json {
      job = job.name,
      schedule = show.schedule(job),
      zone = job.zone,
      next = job.next or json.null,
      last = job.last and show.object(job.last) or json.null,
      recent = json.array(job.recent),
      running = #job.running,
      queued = job.queued,
      waiting = job.waiting,
      failed = job.failed,
      oldest_ready = job.oldest_ready or json.null,
      missed = job.missed,
      orphaned = job.orphaned or job.hostless,
      retry = job.retry or json.null,
      paused = job.paused,
      paused_until = job.paused_until or json.null,
      pause_reason = job.pause_reason or json.null,
      removed = job.retired,
      overdue = job.overdue ~= nil,
      stuck = job.stuck,
      healthy = health.is_good(job),
      hosts = #hosts,
    }
  end
end

---@param request evhost.cli.Request
return function(request)
  collectgarbage "stop" -- nearly all that is made is needed to the end
  local opened, hosts = state.open(), {}
  local alive, dead, kind = opened:hosts()
  for _, host in
    ipairs(state.expect(alive, dead --[[@as string]], kind))
  do
    hosts[#hosts + 1] = host.scheduling and host or nil
  end
  local jobs = state.expect(opened:jobs(request.job))
  local inbox = not request.job and opened:read(require("evhost.control.queue").inbox) or {}
  opened:close()
  if request.prometheus then
    -- It exits 0, or `evhost status ... && mv` would stop publishing just when a job fails.
    local lines = require("evhost.control.metrics").of_jobs(jobs, #hosts, opened.location.namespace)
    output.line(table.concat(lines, "\n"))
    return output.finish(nil, true)
  end
  output.exit_code = dead and not request.job and 1 or output.exit_code
  for _, job in ipairs(jobs) do
    output.exit_code = health.is_good(job) and output.exit_code or 1
  end
  if request.json then
    print_json(jobs, hosts)
  else
    print_for_people(jobs, hosts, dead --[[@as evhost.HostStatus?]])
    for _, rest in ipairs(inbox) do
      if rest.problem then
        output.line(output.paint(output.safe(rest.problem), "yellow"))
      end
    end
  end
  output.finish(nil, true)
end
