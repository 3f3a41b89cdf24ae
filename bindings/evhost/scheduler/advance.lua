-- The one step by which a job's row changes: read this host's messages, take over from the dead,
-- start what may start, and say when to look again. Any host may take it at any time.
local attempts = require "evhost.scheduler.attempts"
local occurrences = require "evhost.scheduler.occurrences"
local rows = require "evhost.storage.row"
local pack = require("evhost.thread").pack

local max, min = math.max, math.min

-- Hosts do not call each other. One that waits on another looks at the row this often.
local POLL = 250000

-- Hosts take turns at a job, and the others stand in after this long.
local STAND_IN = 20000

local NEVER, NO_MESSAGES = math.maxinteger, {}

---What each kind of messages does to a row. A message is { kind, values... }.
local read = {}

function read.declare(batch, job, row, message)
  local time = min(message[2] + batch.skew, batch.now)
  if job.mode ~= "manual" and not batch.draining then
    occurrences.declare(batch, job, row, time)
    if row.offset > 0 then
      table.insert(batch.events, pack("begins", job.name, min(row.cursor, message[2])))
    end
  elseif job.mode == "manual" and row.schedule == "" then
    row.schedule, row.zone = job.schedule, job.policy.zone
  elseif job.mode ~= "manual" and row.cursor == rows.UNSCHEDULED then
    -- A script that ends before it has begun, as a broken one does, can only add jobs.
    occurrences.declare(batch, job, row, time)
    row.host, row.declared = 0, 0
  end
end

function read.cancel(batch, _, row)
  if row.host == batch.host then
    row.host = 0
  end
end

function read.rewind(batch, job, row)
  if job.mode == "scheduled" and occurrences.in_force(job, row) then
    occurrences.rewind(batch, job, row)
  end
end

function read.progress(_, _, row, message)
  local entry = rows.running(row, message[2], message[3])
  if entry then
    entry.output = message[4]
  end
end

-- An attempt that another host has since recorded as interrupted stays so.
function read.finish(batch, job, row, message)
  local _, serial, attempt, status, started, finished, problem, output, state =
    table.unpack(message, 1, 9)
  local entry = rows.running(row, serial, attempt)
  if entry then
    row.state = state or row.state
    local begun = max(entry.since, (started or finished) + batch.skew)
    local ended = begun + finished - (started or finished)
    attempts.finish(batch, job, row, entry, status, started and begun, ended, problem, output)
  end
end

-- Triggers are read last, when the runs that have ended are out of their way.
function read.trigger() end

-- The step itself is all that is asked for.
function read.look() end

---Whether this host still runs an attempt that the row no longer gives it.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param row evhost.storage.Row
---@return boolean
local function lingers(batch, job, row)
  local held = job.held
  for _, entry in ipairs(row.open) do
    if entry.phase == "running" and entry.host == batch.host then
      held = held - 1
    end
  end
  return held > 0
end

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param row evhost.storage.Row
---@return integer? wake
---@return boolean? behind
local function follow_schedule(batch, job, row)
  if not batch.alive[row.host] then
    occurrences.take_over(batch, job, row)
  elseif not occurrences.in_force(job, row) then
    -- A newer declaration holds for as long as its host lives.
    batch.superseded[job] = true
    return nil
  end
  local wake, behind = occurrences.account(batch, job, row)
  local turns = batch.turns
  if wake and turns > 1 and (job.id + row.serial) % turns ~= batch.turn then
    wake = wake + max(0, min(STAND_IN, (wake - batch.now) // 2))
  end
  return wake, behind
end

---When the job's open entries next need this host.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param row evhost.storage.Row
---@param behind? boolean
---@return integer wake
---@return boolean involved whether this host runs any, or may come to
local function watch_entries(batch, job, row, behind)
  local wake, involved, waits, foreign = NEVER, false, behind, false
  local open, now = row.open, batch.now
  for i = 1, #open do
    local entry = open[i]
    local phase, ours = entry.phase, entry.host == batch.host
    if phase == "running" then
      involved, foreign = involved or ours, foreign or not ours
      -- A host that is on its way out leaves any retry to the others.
      local orphan = not (ours or batch.scheduling[entry.host]) and entry.ticket == 0
      waits = waits or orphan and job.mode == "scheduled" and not batch.draining
    elseif phase == "waiting" or phase == "queued" then
      if not attempts.may_start(batch, job, row, entry) then
        foreign = true
        waits = waits or job.mode == "scheduled" and not batch.draining
      elseif phase == "waiting" and entry.ready > now then
        wake, involved = min(wake, entry.ready), true
      else
        waits = true
      end
    end
  end
  local replaceable = involved and batch.shared and job.policy.overlap == "replace"
  if replaceable or waits and foreign then
    wake = min(wake, now + POLL)
  end
  return wake, involved or waits or false
end

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param row evhost.storage.Row
---@param messages any[][]|false
---@return integer|false wake
---@return boolean done whether nothing more will come of the job unless it is triggered
return function(batch, job, row, messages)
  messages = messages or NO_MESSAGES
  for i = 1, #messages do
    local message = messages[i]
    read[message[1]](batch, job, row, message)
  end
  batch.lingering = job.held > 0 and lingers(batch, job, row)
  local scheduled = job.mode == "scheduled" and not batch.draining
  if row.open[1] and attempts.any_open(row) then
    if scheduled or job.mode == "manual" and not batch.draining then
      attempts.inherit(batch, job, row)
    end
    attempts.drop_unwanted(batch, job, row)
    attempts.resume(batch, job, row)
  end
  local due, behind
  if scheduled then
    due, behind = follow_schedule(batch, job, row)
  end
  for i = 1, #messages do
    if messages[i][1] == "trigger" then
      if batch.draining then
        attempts.forgo(
          batch,
          job,
          row,
          "skipped",
          attempts.SHUTTING_DOWN,
          messages[i][2],
          batch.now
        )
      else
        attempts.admit(batch, job, row, batch.now, messages[i][2])
      end
    end
  end
  local wake, involved = watch_entries(batch, job, row, behind)
  if due and due < wake then
    return due, false
  elseif wake < NEVER then
    return wake, false
  elseif involved or batch.lingering or batch.superseded[job] then
    return false, false
  elseif scheduled and attempts.current(row) then
    -- The last attempt is on another host, and may yet be left to this one.
    return batch.now + POLL, false
  end
  return false, true
end
