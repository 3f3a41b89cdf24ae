-- Claims for a burst of jobs that are due together are written shortly before their time, into a
-- transaction that is left open. It is committed only if the next thing to happen is the engine's
-- tick for that time. Anything else rolls it back, and the scheduler never learns of it. So
-- nothing is
-- claimed early, and what is committed is what the tick itself would have led to.
local batches = require "evhost.scheduler.batch"

local TICK = require("evhost.thread").pack("tick", false)
local FEWEST_JOBS, MOST_JOBS = 200, 10000

-- Microseconds: how early to begin, and how long after the time the tick may come.
local LEAD, LEAD_A_JOB, PATIENCE = 2000, 8, 50000

---@class evhost.scheduler.HeadStart
---@field scheduler evhost.scheduler.Scheduler
---@field port evhost.Port
---@field tried? integer the time of the last burst
---@field calls? string what has come from the engine meanwhile
local HeadStart = {}
HeadStart.__index = HeadStart

---@param scheduler evhost.scheduler.Scheduler
---@param port evhost.Port
---@return evhost.scheduler.HeadStart
function HeadStart.new(scheduler, port)
  return setmetatable({ scheduler = scheduler, port = port }, HeadStart)
end

---@private
---@return integer? begin when to begin on the next burst, if there is one
---@return integer? time when that is due
function HeadStart:plan()
  local scheduler = self.scheduler
  local wake_times = scheduler.declared.wake_times
  local time, size = wake_times:first(), math.min(wake_times:burst(), MOST_JOBS)
  if size < FEWEST_JOBS or time == self.tried or time <= scheduler.now then
    return nil, nil
  elseif scheduler.db.lease or scheduler.draining or not scheduler:is_working() then
    return nil, nil
  end
  return time - LEAD - size * LEAD_A_JOB, time
end

---@private
---@param time integer
---@return evhost.scheduler.Batch[] written as many as there was time for
function HeadStart:write(time)
  local scheduler, written = self.scheduler, {}
  scheduler.db:begin(true)
  -- Another host's news would be held up by the lock, and so be missing from the rows.
  local hosts = scheduler.db:hosts()
  if #hosts > 1 or scheduler.members:differs(hosts) then
    return written
  end
  local jobs = scheduler.declared.wake_times:peek(MOST_JOBS)
  for first = 1, #jobs, batches.MOST_JOBS do
    self.calls = self.port:receive(0)
    if self.calls ~= "" then
      break
    end
    local batch = scheduler:new_batch(time)
    table.move(jobs, first, math.min(first + batches.MOST_JOBS - 1, #jobs), 1, batch.jobs)
    scheduler:describe_hosts(batch)
    batches.run(batch)
    written[#written + 1] = batch
  end
  scheduler.db:flush()
  return written
end

---@private
---@param time integer
---@return boolean is_time whether the engine has asked for what is due then, and for nothing else
function HeadStart:await_tick(time)
  local clock = self.scheduler.clock
  local now, steady = clock()
  local give_up = steady + PATIENCE + math.min(time - now, LEAD + MOST_JOBS * LEAD_A_JOB)
  while self.calls == "" and steady < give_up do
    self.calls = self.port:receive((give_up - steady) // 1000 + 1)
    now, steady = clock()
  end
  return self.calls == TICK and now >= time and now <= time + PATIENCE
end

---@private
---@param time integer
---@return evhost.scheduler.Batch[]? committed
function HeadStart:claim(time)
  local written = self:write(time)
  if written[1] and self:await_tick(time) then
    self.scheduler.db:commit()
    return written
  end
  return nil
end

---Waits for the engine's next calls, for a heartbeat at most.
---@return string? calls as from `port:receive`
function HeadStart:receive()
  local scheduler = self.scheduler
  local begin, time = self:plan()
  local pause =
    math.min(scheduler:heartbeat(), begin and begin - scheduler.clock() or math.maxinteger)
  if pause > 0 or not time then
    return self.port:receive(pause // 1000 + 1)
  end
  self.tried, self.calls = time, ""
  -- A failure is met again, and reported, when the time comes.
  local worked, committed = pcall(self.claim, self, time)
  if not (worked and committed) then
    scheduler.db:abort()
    return self.calls
  end
  for _, batch in ipairs(committed) do
    self.port:send(batch.events) -- the runs need not wait for the bookkeeping
    batch.events = {}
  end
  local count = (#committed - 1) * batches.MOST_JOBS + #committed[#committed].jobs
  scheduler.declared.wake_times:take(time, count, false)
  for _, batch in ipairs(committed) do
    scheduler:settle(batch)
  end
  return self.calls
end

return HeadStart
