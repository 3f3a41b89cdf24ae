-- `locks`: named limits that jobs share. A job has a row for each name while it holds or awaits it.
-- Room goes to the jobs that have waited longest, so a busy job cannot keep it for itself.
local Batch = require "evhost.scheduler.batch"
local queries = require "evhost.storage.queries"

local limits = {}

-- A job that has not taken up an offer by then has no host, and loses its place.
local OFFER_PATIENCE = 1000000

-- An offer wakes a waiting job. It also looks by itself, in case the one before it is gone.
local SLOW_LOOK = 10000000

local MOST_WAITERS = 1000

---@class evhost.scheduler.Limit
---@field used integer
---@field waiters { job: integer, most: integer, waiting_since: integer, offered: integer? }[]

---@class evhost.scheduler.Limits
---@field by_name table<string, evhost.scheduler.Limit>
---@field short table<evhost.scheduler.Job, table<string, true>> the names that each job waits for
---@field served table<evhost.scheduler.Job, true>

---@param batch evhost.scheduler.Batch
---@return evhost.scheduler.Limits
local function guarded(batch)
  if not batch.limits then
    batch.limits = { by_name = {}, short = {}, served = {} }
    batch.db:guard(Batch.NAMED_LOCKS)
  end
  return batch.limits
end

---@param batch evhost.scheduler.Batch
---@param name string
---@return evhost.scheduler.Limit
local function read(batch, name)
  local wanted, used = { { name = name, count = MOST_WAITERS } }, 0
  local holders = batch:ask(queries.limit_holders, wanted)
  local waiters = batch:fetch(queries.limit_waiters, wanted)
  for _, holder in ipairs(holders) do
    local job = batch.locked[holder.job] -- whose runs may just have ended
    used = used + (job and math.min(holder.held, job.row.running) or holder.held)
  end
  return { used = used, waiters = waiters }
end

---@param batch evhost.scheduler.Batch
---@param waiter { offered: integer? }
---@return boolean
local function has_lapsed(batch, waiter)
  return waiter.offered ~= nil and math.abs(batch.now - waiter.offered) >= OFFER_PATIENCE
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

---Takes all the job's names together, for as many runs as they allow.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param wanted integer
---@return integer room
function limits.take(batch, job, wanted)
  local state, room, short = guarded(batch), wanted, {}
  local locks = job.policy.locks --[[@as table]]
  for _, lock in ipairs(locks) do
    local name, most = lock[1], lock[2]
    local limit = state.by_name[name] or read(batch, name)
    local left = room_under(batch, job, limit, most)
    state.by_name[name], room, short[name] = limit, math.min(room, left), left < wanted or nil
    if left < wanted then
      local is_reserved = limit.used + math.max(left, 0) < most
      batch:wake(job, batch.now + (is_reserved and OFFER_PATIENCE or SLOW_LOOK))
    end
  end
  room = math.max(room, 0)
  for _, lock in ipairs(locks) do
    state.by_name[lock[1]].used = state.by_name[lock[1]].used + room
  end
  state.short[job], state.served[job] = short, room > 0 or state.served[job]
  return room
end

---Offers the room under a name to the jobs that wait for it.
---@param batch evhost.scheduler.Batch
---@param name string
local function offer(batch, name)
  local limit = read(batch, name)
  local places = 0
  for _, waiter in ipairs(limit.waiters) do
    if limit.used + places >= waiter.most then
      break
    elseif has_lapsed(batch, waiter) then
      batch:write(queries.update_waiter, { job = waiter.job, name = name })
    else
      places = places + 1
      if not waiter.offered then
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
