-- The one way that an attempt starts: a claim, within the job's limits.
local attempts = require "evhost.scheduler.attempts"
local limits = require "evhost.scheduler.limits"
local loading = require "evhost.scheduler.loading"
local queries = require "evhost.storage.queries"
local rates = require "evhost.scheduler.rates"
local runs = require "evhost.scheduler.runs"

local claims = {}

local max, min = math.max, math.min

-- For one transaction, shared among its jobs, so that a busy job holds up no other.
local MOST_CLAIMS, MOST_PROMOTIONS, FEWEST_PROMOTIONS = 2000, 5000, 10

---Hosts share a job's work, and one takes what the others have left after this long.
claims.STAND_IN = 20000

---How many of `wanted` runs may start now. Named limits are reserved for them.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param wanted integer
---@return integer
function claims.room(batch, job, wanted)
  local policy = job.policy
  local room = batch.declared.lingering[job] and 0
    or min(wanted, policy.concurrency - job.row.running)
  if room > 0 and policy.rate then
    room = rates.room(batch, job, room)
  end
  if room > 0 and policy.locks then
    room = limits.take(batch, job, room)
  end
  return room
end

---Whether this host may start the job's runs that are pinned to no host.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@return boolean
function claims.takes_work(batch, job)
  return job.mode == "scheduled" and not batch.draining and not job.row.paused
end

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param run evhost.storage.Run
---@return boolean
function claims.has_expired(batch, job, run)
  if run.source ~= "schedule" or run.attempt > 0 or job.mode ~= "scheduled" then
    return false
  end
  return batch.now - run.due - job.row.jitter > max(job.policy.max_late, attempts.LEAST_MAX_LATE)
end

---Claims a run that there is room for: for a new attempt, or for another pass of a suspended one.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param run evhost.storage.Run
function claims.start(batch, job, run)
  local policy, started, had_changed = job.policy, batch.started, batch:has_changed(run)
  if not run.started then
    run.attempt, run.started = run.attempt + 1, batch.now
  end
  run.host, started[#started + 1] = batch.host, run
  runs.set_status(batch, run, "running")
  if policy.is_exclusive and not run.in_overlap then
    runs.join_overlap(run)
  end
  if not had_changed then
    batch:save_only_claim(run)
  end
  if policy.rate then
    rates.note_claim(batch, run)
  end
end

---Makes ready the runs whose time has come.
---@param batch evhost.scheduler.Batch
---@return table<evhost.scheduler.Job, boolean> unfinished jobs that have more of them
function claims.promote(batch)
  local wanted, counts, unfinished, now = {}, {}, {}, batch.now
  for at = 1, #batch.jobs do
    local job = batch.jobs[at]
    local row = job.row
    if row.next_ready and row.next_ready <= now and job.mode ~= "other" then
      wanted[#wanted + 1], counts[job.id], row.next_ready = { id = job.id, time = now }, 0, nil
      batch:save_progress(row)
    end
  end
  local most = max(MOST_PROMOTIONS // max(#wanted, 1), FEWEST_PROMOTIONS)
  for _, request in ipairs(wanted) do
    request.count = most
  end
  local later = batch:ask(queries.next_ready, wanted)
  for _, run in ipairs(loading.runs(batch, queries.due_runs, wanted)) do
    counts[run.job] = counts[run.job] + 1
    runs.make_ready(batch, run, run.ready)
  end
  for _, found in ipairs(later) do
    batch.locked[found.job].row.next_ready = found.ready
  end
  for id, count in pairs(counts) do
    if count == most then
      unfinished[batch.locked[id]], batch.locked[id].row.next_ready = true, now
    end
  end
  return unfinished
end

---How many more runs this host should take, so that the others get theirs.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@return integer
local function share(batch, job)
  local row, left_since = job.row, batch.declared.left_since
  local total = min(job.policy.concurrency, row.running + row.ready)
  local ours, since = (total + batch.turns - 1) // batch.turns - job.held, left_since[job]
  if ours >= total - row.running or since and math.abs(batch.now - since) >= claims.STAND_IN then
    left_since[job] = nil
    return row.ready
  end
  left_since[job] = since or batch.now
  batch:wake(job, left_since[job] + claims.STAND_IN)
  return max(ours, 0)
end

---Starts the runs that have been found.
---@param batch evhost.scheduler.Batch
---@param found evhost.storage.Run[]
---@param most integer a job that has started so many may have more
---@param has_room? boolean whether that has been seen to
local function start_found(batch, found, most, has_room)
  local counts = {}
  for _, run in ipairs(found) do
    local job = batch.locked[run.job]
    if claims.has_expired(batch, job, run) then
      attempts.give_up(batch, job, run, "missed", attempts.TOO_LATE)
      batch:wake(job, batch.now)
    elseif has_room or claims.room(batch, job, 1) > 0 then
      counts[job] = (counts[job] or 0) + 1
      claims.start(batch, job, run)
      batch:send_early()
    end
  end
  for job, count in pairs(counts) do
    if count == most and job.row.ready > 0 and job.row.running < job.policy.concurrency then
      batch:wake(job, batch.now)
      batch.has_more_claims = batch.has_more_claims or not job.schedule
    end
  end
end

---Nothing counts the pinned ones among a job's ready runs, so they are found before room is taken.
---@param batch evhost.scheduler.Batch
---@param jobs evhost.scheduler.Job[]
local function claim_pinned(batch, jobs)
  local wanted, most = {}, max(MOST_CLAIMS // #jobs, 1)
  for _, job in ipairs(jobs) do
    local count = min(most, job.policy.concurrency - job.row.running)
    wanted[#wanted + 1] = count > 0 and { job = job.id, host = batch.host, count = count } or nil
  end
  start_found(batch, loading.runs(batch, queries.ready_runs, wanted), most)
end

---@param batch evhost.scheduler.Batch
---@param jobs evhost.scheduler.Job[]
local function claim_shared(batch, jobs)
  local wanted, most = {}, max(MOST_CLAIMS // #jobs, 1)
  for _, job in ipairs(jobs) do
    local count = batch.turns > 1 and share(batch, job) or job.row.ready
    count = job.policy.is_exclusive and min(count, 1 - job.row.overlapping) or count
    local room = claims.room(batch, job, min(count, most))
    wanted[#wanted + 1] = room > 0 and { job = job.id, host = 0, count = room } or nil
  end
  start_found(batch, loading.runs(batch, queries.ready_runs, wanted), most, true)
end

---Claims the ready runs that `overlap` does not apply to: by priority, then time, then id.
---@param batch evhost.scheduler.Batch
---@param held_back table<evhost.scheduler.Job, boolean>
function claims.claim(batch, held_back)
  local pinning, taking = {}, {}
  for at = 1, #batch.jobs do
    local job = batch.jobs[at]
    if job.row.ready > 0 and not held_back[job] and not batch.draining then
      pinning[#pinning + 1] = batch.declared.pinning[job] and job
      taking[#taking + 1] = claims.takes_work(batch, job) and job or nil
    end
  end
  if pinning[1] then
    claim_pinned(batch, pinning)
  end
  if taking[1] then
    claim_shared(batch, taking)
  end
end

return claims
