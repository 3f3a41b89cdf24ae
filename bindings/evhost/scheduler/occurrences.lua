-- Moves a job's cursor along its schedule, so that each occurrence is started or recorded once.
local attempts = require "evhost.scheduler.attempts"
local history = require "evhost.storage.history"
local policies = require "evhost.scheduler.policy"
local rows = require "evhost.storage.row"
local timetables = require "evhost.scheduler.timetable"

local occurrences = {}

local max, min = math.max, math.min
local SECOND = 1000000

---A clock that goes back further than this is taken to have been wrong, not to be wrong now.
occurrences.GREAT_STEP = 3 * 3600 * SECOND

---Up to here a run that a busy host starts late is still its regular run, and not a catch-up.
occurrences.ON_TIME = 60 * SECOND

-- The host that runs a job knows best whether the run has ended. Others wait this long for it,
-- and look again at growing intervals, as it may be on its way out.
local OWNER_PATIENCE, FIRST_LOOK = SECOND, SECOND // 100
local SERVICES_REMEMBERED = 256

---Whether the row holds this host's schedule for the job.
---@param job evhost.scheduler.Job
---@param row evhost.storage.Row
---@return boolean
function occurrences.in_force(job, row)
  return row.schedule == job.schedule
    and (row.zone == job.policy.zone or not job.schedule:find "^cron")
end

---The occurrences of the row's own schedule that are due and unaccounted for.
---@param row evhost.storage.Row
---@param upto integer
---@return integer count
---@return integer? first
---@return integer? last
function occurrences.outstanding(row, upto)
  local timetable = row.cursor ~= rows.UNSCHEDULED and timetables.get(row.schedule, row.zone)
  if not timetable or upto <= row.cursor then
    return 0
  end
  local count, last = timetable:count(row.cursor, upto)
  return count, timetable:next(row.cursor), last
end

---Records all that is outstanding up to `upto` as not run.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param row evhost.storage.Row
---@param upto integer
---@param status "missed"|"skipped"
---@param reason string
local function forgo_until(batch, job, row, upto, status, reason)
  local first = batch.timetable:next(row.cursor)
  if first and first <= upto then
    local count, last = batch.timetable:count(row.cursor, upto)
    attempts.forgo(batch, job, row, status, reason, 0, first, last, count)
    row.cursor = last --[[@as integer]]
  end
end

---The occurrences that the history has as run or skipped.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param row evhost.storage.Row
---@return table<integer, true>
local function dealt_with(batch, job, row)
  local dues = {}
  for _, values in ipairs { history.fetch(batch.db, job.id, row.last, row.first), batch.records } do
    for at = 1, #values, history.WIDTH do
      local scheduled = values[at] & history.MAX_JOB == job.id and values[at + 6] == 0
      if scheduled and values[at + 1] ~= "missed" then
        dues[values[at + 2]] = true
      end
    end
  end
  for _, entry in ipairs(row.open) do
    dues[entry.due] = true
  end
  return dues
end

---Records what the row's schedule still owed, unless this host's owes just the same, as it does
---if only the name of the zone differs.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param row evhost.storage.Row
---@param time integer
---@return boolean has_changed
local function end_schedule(batch, job, row, time)
  if row.cursor == rows.UNSCHEDULED then
    return true
  elseif occurrences.in_force(job, row) then
    return false
  end
  local timetable = batch.timetable
  local count, first, last = occurrences.outstanding(row, time)
  if not first or count == 0 then
    return true
  elseif row.schedule == timetable.schedule and first == timetable:next(row.cursor) then
    local our_count, our_last = timetable:count(row.cursor, time)
    if our_count == count and our_last == last then
      return false
    end
  end
  attempts.forgo(batch, job, row, "missed", "its schedule was changed", 0, first, last, count)
  row.cursor = last --[[@as integer]]
  return true
end

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param row evhost.storage.Row
local function put_in_force(batch, job, row)
  row.schedule, row.zone = job.schedule, job.policy.zone
  row.host, row.declared = batch.host, batch.joined
  row.offset = policies.offset(job.policy, job.name)
end

---Puts this host's schedule in force. A new or changed one starts from `time`.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param row evhost.storage.Row
---@param time integer
function occurrences.declare(batch, job, row, time)
  if end_schedule(batch, job, row, time) then
    local at = batch.timetable.kind == "at" and batch.timetable.value
    row.cursor, row.memo = max(row.cursor, time), ""
    if at and at <= row.cursor and not (row.last > 0 and dealt_with(batch, job, row)[at]) then
      attempts.forgo(batch, job, row, "missed", "its time had already passed", 0, at)
    end
  end
  put_in_force(batch, job, row)
end

---Puts this host's schedule back in force, after the host that last declared the job has gone.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param row evhost.storage.Row
function occurrences.take_over(batch, job, row)
  if end_schedule(batch, job, row, batch.now) then
    if row.cursor ~= rows.UNSCHEDULED then
      forgo_until(batch, job, row, batch.now, "missed", "another host's schedule was in force")
    end
    row.cursor, row.memo = max(row.cursor, batch.now), ""
  end
  put_in_force(batch, job, row)
end

---Schedules from now after a great step back. What has a record of its own is not repeated;
---what was only `missed`, as when the clock had jumped ahead, gets its turn.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param row evhost.storage.Row
function occurrences.rewind(batch, job, row)
  if row.cursor <= batch.now or batch.timetable.kind == "reboot" then
    return
  end
  local recorded, ahead = dealt_with(batch, job, row), {}
  for _, due in ipairs(rows.memo(row)) do
    recorded[due] = true
  end
  for due in pairs(recorded) do
    ahead[#ahead + 1] = due > batch.now and batch.timetable:next(due - 1) == due and due or nil
  end
  table.sort(ahead)
  rows.set_memo(row, ahead)
  row.cursor, batch.rewound = batch.now, true
end

---Moves past occurrences that were recorded before the clock went back.
---@param timetable evhost.scheduler.Timetable
---@param row evhost.storage.Row
---@param upto integer
---@return integer upto lowered to just before the next of them
local function pass_recorded(timetable, row, upto)
  for at = 1, #row.memo, 8 do
    local due = string.unpack("<i8", row.memo, at)
    if due > row.cursor then
      if due > upto or timetable:next(row.cursor) ~= due then
        row.memo = row.memo:sub(at)
        return min(upto, due - 1)
      end
      row.cursor = due
    end
  end
  row.memo = ""
  return upto
end

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param row evhost.storage.Row
local function boot(batch, job, row)
  if not batch.service then
    return
  end
  local services = rows.memo(row)
  for _, service in ipairs(services) do
    if service == batch.service then
      return
    end
  end
  table.insert(services, 1, batch.service)
  services[SERVICES_REMEMBERED + 1] = nil
  rows.set_memo(row, services)
  if row.paused ~= 0 then
    attempts.forgo(batch, job, row, "skipped", "the job was paused", 0, batch.now)
  else
    attempts.admit(batch, job, row, batch.now, 0)
  end
end

---@param batch evhost.scheduler.Batch
---@param start integer when an occurrence should have started
---@return boolean
local function on_time(batch, start)
  return start >= batch.awake_since and batch.now - start <= occurrences.ON_TIME
end

---When a late run may start beside those that are open. If runs outlast the gap between
---occurrences, one at a time would never catch up, so two start for each gap.
---@param row evhost.storage.Row
---@param gap integer
---@param now integer
---@return integer
local function time_to_overlap(row, gap, now)
  local young, old, soonest = 0, 0, math.maxinteger
  for _, entry in ipairs(row.open) do
    if attempts.is_open(entry) and entry.since + gap > now then
      young, soonest = young + 1, min(soonest, entry.since + gap)
    elseif attempts.is_open(entry) then
      old = old + 1
    end
  end
  return (young == 0 or young == 1 and old > 0) and now or soonest
end

---`catch_up = "all"`: the cursor stays behind until each occurrence has had its turn.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param row evhost.storage.Row
---@param due integer the oldest outstanding
---@param late boolean
---@return boolean waits for the current run to end
---@return integer? wake when it would wait no longer
local function run_in_turn(batch, job, row, due, late)
  -- What comes due behind a late run is late too, also if that run has ended in this very step.
  for _, entry in ipairs(row.open) do
    late = late or entry.mark == "late"
  end
  local following = late and job.policy.overlap == "allow" and batch.timetable:next(due)
  local gap = following and not batch.lingering and following - due
  if late and (batch.lingering or attempts.current(row)) then
    local wake = gap and time_to_overlap(row, gap, batch.now) or nil
    if wake ~= batch.now then
      return true, wake
    end
  end
  row.cursor = due
  local entry = attempts.admit(batch, job, row, due, 0)
  -- Lateness is handed on only to spare a run from `overlap`, or to keep a backlog in order.
  if entry and late and (not following or following <= batch.now - row.offset) then
    entry.mark = "late"
  end
  return late, gap and time_to_overlap(row, gap, batch.now) or nil
end

---Deals with every occurrence that has come due.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param row evhost.storage.Row
---@return integer? wake when to do so again
---@return boolean? behind whether occurrences wait for the current run to end
function occurrences.account(batch, job, row)
  local timetable, policy, now, offset = batch.timetable, job.policy, batch.now, row.offset
  if timetable.kind == "reboot" then
    return boot(batch, job, row)
  elseif row.cursor - now > occurrences.GREAT_STEP then
    occurrences.rewind(batch, job, row)
  end
  local upto = now - offset
  if row.paused ~= 0 then
    local upcoming = timetable:next(upto)
    return upcoming and upcoming + offset
  elseif row.memo ~= "" then
    upto = pass_recorded(timetable, row, upto)
  end
  local due = timetable:next(row.cursor)
  if due and due <= upto then
    local current = row.open[1] and attempts.current(row)
    local delay, elsewhere = now - (due + offset), current and current.host ~= batch.host
    if current and elsewhere and policy.overlap ~= "allow" and delay < OWNER_PATIENCE then
      if current.phase == "running" and batch.scheduling[current.host] then
        return now + max(delay, FIRST_LOOK)
      end
    end
    local max_late = policy.max_late
    if delay > max_late and on_time(batch, due + offset) then
      max_late = max(max_late, attempts.LEAST_MAX_LATE)
    end
    if delay > max_late then
      local expired = min(upto, now - offset - max_late - 1)
      forgo_until(batch, job, row, expired, "missed", attempts.TOO_LATE)
      return now
    end
    local following = timetable:next(due)
    local several = following ~= nil and following <= upto
    if policy.catch_up == "all" then
      local late = several or not on_time(batch, due + offset)
      local waits, wake = run_in_turn(batch, job, row, due, late)
      if waits then
        return wake, true
      end
    elseif several and current and policy.overlap == "skip" and current.since <= due + offset then
      forgo_until(batch, job, row, upto, "skipped", attempts.OVERLAP)
    else
      local last = several and select(2, timetable:count(row.cursor, upto)) or due
      local latest = upto == now - offset
      local runs = latest and (policy.catch_up == "last" or on_time(batch, last + offset))
      if several or not runs then
        local reason = "no host could start it in time"
        forgo_until(batch, job, row, runs and last - 1 or last, "missed", reason)
      end
      if runs then
        row.cursor = last
        attempts.admit(batch, job, row, last, 0)
      end
    end
    due = timetable:next(row.cursor)
  end
  return due and due + offset
end

return occurrences
