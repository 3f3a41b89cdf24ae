-- What an engine has asked of the state, and who waits for the answers or for runs to end.
local ev = require "evhost"

---@class evhost.jobs.Waiter
---@field done evhost.Channel closed when there is an answer
---@field value any
---@field problem? string
---@field key? string for one that goes on to wait for the run's end, its job's name in the state
---@field trigger? evhost.jobs.Job
---@field id? integer of that run

---@class evhost.jobs.Requests
---@field client evhost.jobs.Client
---@field failure? string
---@field by_ticket table<integer, evhost.jobs.Waiter>
---@field by_run table<integer, evhost.jobs.Waiter[]>
---@field triggers integer whose runs have not ended
---@field private tickets integer
local Requests = {}
Requests.__index = Requests

---@param client evhost.jobs.Client
---@return evhost.jobs.Requests
function Requests.new(client)
  local self = { client = client, by_ticket = {}, by_run = {}, triggers = 0, tickets = 0 }
  return setmetatable(self, Requests)
end

---@param waiter? evhost.jobs.Waiter one that is asked for again
---@return integer ticket
---@return evhost.jobs.Waiter waiter
function Requests:expect(waiter)
  if not waiter and (self.failure or self.client.closed) then
    error(self.failure or "the state has been closed", 0)
  elseif not waiter then
    waiter = { done = ev.channel(), value = false }
    self.client:need(1)
  end
  self.tickets = self.tickets + 1
  self.by_ticket[self.tickets] = waiter
  return self.tickets, waiter
end

---@param waiter evhost.jobs.Waiter
---@param value any
---@param problem? string
function Requests:release(waiter, value, problem)
  if waiter.trigger then
    self.triggers = self.triggers - 1
  end
  waiter.value, waiter.problem = value, problem
  waiter.done:close()
  self.client:need(-1)
end

---@param ticket integer
---@param value any
---@param problem? string
---@return evhost.jobs.Waiter? waiter if it now waits for the run whose id the value is
function Requests:answer(ticket, value, problem)
  local waiter = self.by_ticket[ticket]
  self.by_ticket[ticket] = nil
  if waiter and waiter.key and value then
    self.by_run[value], waiter.id = self.by_run[value] or {}, value
    table.insert(self.by_run[value], waiter)
    return waiter
  elseif waiter then
    self:release(waiter, value, problem)
  end
  return nil
end

---@param id integer
---@return evhost.jobs.Waiter[]? waiters that are no longer listed
function Requests:take(id)
  local waiters = self.by_run[id]
  self.by_run[id] = nil
  return waiters
end

---@param waiters? evhost.jobs.Waiter[]
---@param record? evhost.JobRecord
---@param problem? string
function Requests:release_all(waiters, record, problem)
  for _, waiter in ipairs(waiters or {}) do
    self:release(waiter, record, problem)
  end
end

---Stops a wait that has been cancelled from keeping the loop alive.
---@param waiter evhost.jobs.Waiter
function Requests:withdraw(waiter)
  local list = self.by_run[waiter.id] or {}
  waiter.key = nil
  for i, other in ipairs(list) do
    if other == waiter then
      table.remove(list, i)
      self.by_run[waiter.id] = list[1] and list
      return self:release(waiter, nil)
    end
  end
end

---@param waiter evhost.jobs.Waiter
---@return any value
---@return string? problem
function Requests:await(waiter)
  waiter.done:recv()
  if waiter.value == nil and self.failure then
    error(self.failure, 0)
  end
  return waiter.value, waiter.problem
end

function Requests:close()
  for ticket in pairs(self.by_ticket) do
    self:answer(ticket, nil, "the state has been closed")
  end
  for id in pairs(self.by_run) do
    self:release_all(self:take(id), nil, "the state has been closed")
  end
end

return Requests
