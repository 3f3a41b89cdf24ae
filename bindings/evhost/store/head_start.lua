-- Claims for a crowd of jobs that are due together are written shortly before their time, into a
-- transaction that is left open. It is committed only if the next thing to happen is the engine's
-- tick for that time. Anything else rolls it back, and the ledger never learns of it. So nothing is
-- claimed early, and what is committed is what the tick itself would have led to.
local batches = require "evhost.store.batch"

local TICK = require("evhost.thread").pack("tick", false)
local FEWEST_JOBS, MOST_JOBS = 200, 10000

-- Microseconds: how early to begin, and how long after the time the tick may come.
local LEAD, LEAD_A_JOB, PATIENCE = 2000, 8, 50000

---@class evhost.store.HeadStart
---@field ledger evhost.store.Ledger
---@field port evhost.Port
---@field tried? integer the time of the last crowd
---@field calls? string what has come from the engine meanwhile
local HeadStart = {}
HeadStart.__index = HeadStart

---@param ledger evhost.store.Ledger
---@param port evhost.Port
---@return evhost.store.HeadStart
function HeadStart.new(ledger, port)
  return setmetatable({ ledger = ledger, port = port }, HeadStart)
end

---@private
---@return integer? begin when to begin on the next crowd, if there is one
---@return integer? time when that is due
function HeadStart:plan()
  local ledger = self.ledger
  local agenda = ledger.caseload.agenda
  local time, size = agenda:first(), math.min(agenda:crowd(), MOST_JOBS)
  if size < FEWEST_JOBS or time == self.tried or time <= ledger.now then
    return nil, nil
  elseif ledger.db.lease or ledger.draining or not ledger:is_working() then
    return nil, nil
  end
  return time - LEAD - size * LEAD_A_JOB, time
end

---@private
---@param time integer
---@return evhost.store.Batch[] written as many as there was time for
function HeadStart:write(time)
  local ledger, written = self.ledger, {}
  ledger.db:begin(true)
  -- Another host's news would be held up by the lock, and so be missing from the rows.
  local hosts = ledger.db:hosts()
  if #hosts > 1 or ledger.roster:differs(hosts) then
    return written
  end
  local jobs = ledger.caseload.agenda:peek(MOST_JOBS)
  for first = 1, #jobs, batches.MOST_JOBS do
    self.calls = self.port:receive(0)
    if self.calls ~= "" then
      break
    end
    local batch = ledger:new_batch(time)
    table.move(jobs, first, math.min(first + batches.MOST_JOBS - 1, #jobs), 1, batch.jobs)
    ledger:describe_hosts(batch)
    batches.run(batch)
    written[#written + 1] = batch
  end
  ledger.db:flush()
  return written
end

---@private
---@param time integer
---@return boolean is_time whether the engine has asked for what is due then, and for nothing else
function HeadStart:await_tick(time)
  local clock = self.ledger.clock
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
---@return evhost.store.Batch[]? committed
function HeadStart:claim(time)
  local written = self:write(time)
  if written[1] and self:await_tick(time) then
    self.ledger.db:commit()
    return written
  end
  return nil
end

---Waits for the engine's next calls, for a heartbeat at most.
---@return string? calls as from `port:receive`
function HeadStart:receive()
  local ledger = self.ledger
  local begin, time = self:plan()
  local pause = math.min(ledger:heartbeat(), begin and begin - ledger.clock() or math.maxinteger)
  if pause > 0 or not time then
    return self.port:receive(pause // 1000 + 1)
  end
  self.tried, self.calls = time, ""
  -- A failure is met again, and reported, when the time comes.
  local worked, committed = pcall(self.claim, self, time)
  if not (worked and committed) then
    ledger.db:abort()
    return self.calls
  end
  for _, batch in ipairs(committed) do
    self.port:send(batch.events) -- the runs need not wait for the bookkeeping
    batch.events = {}
  end
  local count = (#committed - 1) * batches.MOST_JOBS + #committed[#committed].jobs
  ledger.caseload.agenda:take(time, count, false)
  for _, batch in ipairs(committed) do
    ledger:settle(batch)
  end
  return self.calls
end

return HeadStart
