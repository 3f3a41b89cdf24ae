-- `locks`: named limits that jobs share. A job has a row for each name while it holds or awaits it.
-- Room goes to the jobs that have waited longest, so a busy job cannot keep it for itself.
local Batch = require "evhost.scheduler.batch"
local queries = require "evhost.storage.queries"

local limits = {}

-- A job that has not taken up an offer by then has no host, and loses its place.
local OFFER_PATIENCE = 1000000

-- An offer wakes a waiting job. It also looks by itself, in case the one before it is gone.
local SLOW_LOOK = 10000000

-- A reservation is an offer dated this far ahead, so it outlasts the wait until the job next looks.
local RESERVED_FOR = 2 * SLOW_LOOK

local MOST_WAITERS = 1000

---@class evhost.scheduler.Limit
---@field used integer
---@field waiters { job: integer, most: integer, waiting_since: integer, offered: integer? }[]

---@class evhost.scheduler.Limits
---@field by_name table<string, evhost.scheduler.Limit>
---@field short table<evhost.scheduler.Job, table<string, "waits"|"reserves">> by job and name
---@field taken table<evhost.scheduler.Job, { room: integer, running: integer }> by the last `take`
---@field served table<evhost.scheduler.Job, true>

---@param batch evhost.scheduler.Batch
---@return evhost.scheduler.Limits
local function guarded(batch)
  if not batch.limits then
    batch.limits = { by_name = {}, short = {}, served = {}, taken = {} }
    batch.db:guard(Batch.NAMED_LOCKS)
  end
  return batch.limits
end

---@param batch evhost.scheduler.Batch
---@param name string
---@return evhost.scheduler.Limit
local function read(batch, name)
  local wanted, used = { { name = name, count = MOST_WAITERS, host = batch.host } }, 0
  local holders = batch:ask(queries.limit_holders, wanted)
  local waiters = batch:fetch(queries.limit_waiters, wanted)
  for _, holder in ipairs(holders) do
    local job = batch.locked[holder.job] -- whose runs may just have ended
    local held = job and math.min(holder.held, job.row.running) or holder.held
    -- A dead host's runs hold nothing, though there may be no host that can rescue them.
    used = used + math.max(held - holder.stranded, 0)
  end
  return { used = used, waiters = waiters }
end

---@param batch evhost.scheduler.Batch
---@param waiter { offered: integer? }
---@return boolean
local function has_lapsed(batch, waiter)
  local age = waiter.offered and batch.now - waiter.offered or 0
  return age >= OFFER_PATIENCE or age < -RESERVED_FOR - OFFER_PATIENCE
end

---The room under one name, less a place for each job that is ahead of this one.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param limit evhost.scheduler.Limit
---@param most integer
---@return integer
local function room_under(batch, job, limit, most)
  local room, served = most - limit.used, batch.limits.served
  for _, waiter in ipairs(limit.waiters) do
    if room <= 0 or waiter.job == job.id then
      break
    elseif not (served[batch.locked[waiter.job]] or has_lapsed(batch, waiter)) then
      room = room - 1
    end
  end
  return room
end

---What a job that gets no room does about each of its names. It waits only for those that are
---taken, so as to hold up nobody. But it could find one or another taken for ever: so once it has
---got all that it waited for, only to find that another has gone, it reserves them.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param left table<string, integer> the room under each of its names
---@return table<string, "waits"|"reserves">
local function plan_wait(batch, job, left)
  local awaited, has_waited, has_reserved, all = {}, false, false, {}
  for name, room in pairs(left) do
    all[name] = room == 0 and "waits" or nil
    for _, waiter in ipairs(batch.limits.by_name[name].waiters) do
      if waiter.job == job.id then
        awaited[name], has_waited = all[name], true
        has_reserved = has_reserved or (waiter.offered or 0) > batch.now
      end
    end
  end
  if next(awaited) and not has_reserved then
    return awaited
  end
  for name in pairs(has_waited and left or {}) do
    all[name] = all[name] or "reserves"
  end
  return all
end

---@param state evhost.scheduler.Limits
---@param job evhost.scheduler.Job
---@param count integer
local function use(state, job, count)
  for _, lock in ipairs(job.policy.locks) do
    local limit = state.by_name[lock[1]]
    limit.used = limit.used + count
  end
end

---Takes all the job's names together, for as many runs as they allow.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param wanted integer
---@return integer room
function limits.take(batch, job, wanted)
  local state, room, left = guarded(batch), wanted, {}
  local before, locks = state.taken[job], job.policy.locks --[[@as table]]
  if before then -- what it was given last time, and found no runs for
    use(state, job, math.min(job.row.running - before.running - before.room, 0))
  end
  for _, lock in ipairs(locks) do
    local name = lock[1]
    state.by_name[name] = state.by_name[name] or read(batch, name)
    left[name] = math.max(room_under(batch, job, state.by_name[name], lock[2]), 0)
    room = math.min(room, left[name])
  end
  use(state, job, room)
  local short = room == 0 and plan_wait(batch, job, left) or {}
  for _, lock in ipairs(room < wanted and locks or {}) do
    local name = lock[1]
    if left[name] == room then
      short[name] = room > 0 and "waits" or short[name]
      local is_offered = state.by_name[name].used < lock[2]
      batch:wake(job, batch.now + (is_offered and OFFER_PATIENCE or SLOW_LOOK))
    end
  end
  state.short[job], state.served[job] = short, room > 0 or state.served[job]
  state.taken[job] = { room = room, running = job.row.running }
  return room
end

---Offers the room under a name to the jobs that wait for it.
---@param batch evhost.scheduler.Batch
---@param name string
local function offer(batch, name)
  local limit = read(batch, name)
  local places = 0
  for _, waiter in ipairs(limit.waiters) do
    if has_lapsed(batch, waiter) then
      batch:write(queries.update_waiter, { job = waiter.job, name = name })
    else
      places = places + 1
      if not waiter.offered and limit.used + places <= waiter.most then
        waiter.offered = batch.now
        batch:write(queries.update_waiter, waiter)
        batch:notify(-1, waiter.job)
        local found = batch.locked[waiter.job] or batch:one(queries.job_name, { id = waiter.job })
        local job = found and batch.declared.jobs[found.name]
        if job then
          batch:wake(job, batch.now)
        end
      end
    end
  end
end

---Stores what each job now holds and awaits, and hands on what has come free.
---@param batch evhost.scheduler.Batch
function limits.settle(batch)
  local jobs, names, state = {}, {}, batch.limits
  for _, job in ipairs(batch.jobs) do
    if (job.row.limited or state and state.short[job]) and job.mode ~= "other" then
      jobs[#jobs + 1] = job
    end
  end
  if not jobs[1] then
    return
  end
  state, batch.dirty = guarded(batch), true
  for _, row in ipairs(batch:fetch(queries.delete_limits, jobs)) do
    names[row.name] = true
  end
  for _, job in ipairs(jobs) do
    local row, short = job.row, state.short[job] or {}
    local held = row.running > 0 and row.running or nil
    local has_place = row.limited and row.limited > 0 and not state.served[job]
    local since = next(short) and (has_place and row.limited or batch.now)
    for _, lock in ipairs(job.policy.locks or {}) do
      local name, waiting = lock[1], short[lock[1]] and since
      if held or waiting then
        names[name] = true
        local limit = { job = job.id, name = name, most = lock[2], held = held }
        limit.waiting_since = waiting
        batch:write(queries.add_limit, limit)
        if short[name] == "reserves" then
          limit.offered = batch.now + RESERVED_FOR
          batch:write(queries.update_waiter, limit)
        end
      end
    end
    local limited = since or held and job.policy.locks and 0 or nil
    if limited ~= row.limited then
      row.limited = limited
      batch:save_job(row)
    end
  end
  for name in pairs(names) do
    offer(batch, name)
  end
end

return limits
