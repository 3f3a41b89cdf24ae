-- Changes the state for a command. It takes the scheduler's own path, as a host that declares
-- nothing and is on no list.
local Batch = require "evhost.scheduler.batch"
local Declared = require "evhost.scheduler.declared"
local advance = require "evhost.scheduler.advance"
local errors = require "evhost.storage.errors"
local loading = require "evhost.scheduler.loading"
local queries = require "evhost.storage.queries"
local thread = require "evhost.thread"

local MOST_TRIES = 20

-- Its id makes a run that it awaits one that any host may be waiting for.
local ME = { id = -1, name = select(3, thread.identity()) }

---@class evhost.scheduler.Order
---@field job string
---@field message evhost.scheduler.Message

---@param batch evhost.scheduler.Batch
---@param orders evhost.scheduler.Order[]
---@param needed string[]
local function fill(batch, orders, needed)
  for ticket, order in ipairs(orders) do
    order.message.ticket = ticket
    batch.declared:post(order.job, order.message)
  end
  for _, name in ipairs(needed) do
    batch.declared:post(name, { kind = "look" })
  end
  batch.jobs, batch.messages = batch.declared.wake_times:take(0, math.maxinteger, false)
end

---@param batch evhost.scheduler.Batch
---@return any[] answers
local function transact(batch)
  local db, answers = batch.db, {}
  db:begin(true)
  local versions = loading.lock_jobs(batch)
  local hosts = db:send(queries.live_hosts)
  batch.now, batch.alive = db:now(), {}
  batch.me, batch.host, batch.turns, batch.turn, batch.awake_since = ME, ME.id, 0, 0, batch.now
  db:check_place()
  for _, host in ipairs(hosts) do
    batch.alive[host.id] = host
  end
  local gone, missing = loading.read_jobs(batch, versions)
  if gone[1] or missing[1] then
    errors.raise("missing", "no job named '%s'", (gone[1] or missing[1]).name)
  end
  advance(batch)
  db:announce(batch.alive)
  db:commit()
  local handlers = setmetatable({}, {
    __index = function()
      return type
    end,
  })
  function handlers.answer(_, ticket, answer)
    answers[ticket] = answer
  end
  thread.dispatch(table.concat(batch.events), handlers, answers)
  return answers
end

---Carries the orders out, in one transaction.
---@param db evhost.storage.Database
---@param orders evhost.scheduler.Order[]
---@return any[] answers
return function(db, orders)
  local needed = {}
  for try = 1, MOST_TRIES do
    local batch = Batch.new(db, Declared.new(0))
    fill(batch, orders, needed)
    local has_worked, result = xpcall(transact, errors.catch, batch)
    if has_worked then
      return result
    end
    ---@cast result any
    db:abort(result.kind)
    if result.kind ~= "conflict" and result.kind ~= "busy" or try == MOST_TRIES then
      error(result, 0)
    end
    needed[#needed + 1] = batch.needed and batch.needed.name
  end
  return {}
end
