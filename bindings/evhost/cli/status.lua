-- evhost status: how each job is doing, and whether a host is running.
local health = require "evhost.cli.health"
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
  local oldest = job.running[#job.running]
  if health.has_failed(job) and not job.retired then
    local retry = job.retry and ", and is retried at " .. show.time(job.retry, job.zone) or ""
    remark(job, "red", ("the last run failed%s: %s"):format(retry, show.gist(job.last.error)))
  end
  if job.overdue then
    remark(job, "red", "overdue since " .. show.time(job.overdue, job.zone))
  end
  if job.missed then
    remark(
      job,
      "red",
      job.retired and "no host declares it, and it still owed a run" or "its latest run was missed"
    )
  end
  if job.orphaned then
    remark(job, "red", "the only host that declared it is gone")
  end
  if job.ahead then
    local text = "it waits for the clock to pass %s; if the clock is right, use `evhost resume`"
    remark(job, "red", text:format(show.time(job.ahead, job.zone)))
  end
  if job.waiting > job.queued + (job.retry and 1 or 0) or job.failed > 0 or job.oldest_ready then
    local age = job.oldest_ready
      and "; the oldest has been ready for " .. show.period(math.ceil(job.oldest_ready))
    local text = ("%d waiting, %d running, %d failed"):format(job.waiting, #job.running, job.failed)
    remark(job, "cyan", text .. (age or ""))
  end
  if oldest then
    local text = job.stuck and "stuck behind its run of " or "running since "
    local others = #job.running > 1 and (", %d at once"):format(#job.running) or ""
    local queued = job.queued > 0 and (", %d queued"):format(job.queued) or ""
    text = text .. show.time(oldest.started, job.zone) .. others .. queued
    remark(job, job.stuck and "red" or "cyan", text)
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
    local text = "No host is running: pid %d on %s has died."
    output.line(output.paint(text:format(dead.pid, output.safe(dead.machine)), "red"))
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
  opened:close()
  if request.prometheus then
    -- It exits 0, or `evhost status ... && mv` would stop publishing just when a job fails.
    require "evhost.cli.prometheus"(jobs, hosts, opened.location.namespace)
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
  end
  output.finish(nil, true)
end
