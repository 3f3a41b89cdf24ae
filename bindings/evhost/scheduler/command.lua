-- Changes the state for a command. It takes the scheduler's own path, as a host that declares
-- nothing and is on no list.
local Batch = require "evhost.scheduler.batch"
local Declared = require "evhost.scheduler.declared"
local advance = require "evhost.scheduler.advance"
local errors = require "evhost.storage.errors"
local loading = require "evhost.scheduler.loading"
local queries = require "evhost.storage.queries"
local thread = require "evhost.thread"

local command = {}

local MOST_TRIES = 20

-- Its id makes a run that it awaits one that any host may be waiting for.
local ME = { id = -1, name = select(3, thread.identity()) }

local LOOK = { kind = "look" }

---@param batch evhost.scheduler.Batch
---@param work function
---@param jobs evhost.scheduler.Job[]
---@return any result
local function transact(batch, work, jobs)
  local db = batch.db
  batch.jobs, batch.messages = batch.declared.wake_times:take(0, math.maxinteger, false)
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
  local result = work(batch, jobs)
  advance(batch)
  db:announce(batch.alive)
  db:commit()
  return result
end

---Reads together what these messages, which the work is about to read, would ask for one by one.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param messages evhost.scheduler.Message[]
function command.read_ahead(batch, job, messages)
  batch.messages[job] = messages
  loading.read_ahead(batch)
  batch.messages[job] = { LOOK }
end

---Does `work` in one transaction, under the locks of the jobs. Running hosts hear of it.
---@generic T
---@param db evhost.storage.Database
---@param rows { name: string }[]
---@param work fun(batch: evhost.scheduler.Batch, jobs: evhost.scheduler.Job[]): T
---@return T
function command.run(db, rows, work)
  local needed, tries = {}, 0
  while true do
    local batch, jobs = Batch.new(db, Declared.new(0)), {}
    for i, row in ipairs(rows) do
      jobs[i] = batch.declared:post(row.name, LOOK)
    end
    for _, name in ipairs(needed) do
      batch.declared:post(name, LOOK)
    end
    local has_worked, result = xpcall(transact, errors.catch, batch, work, jobs)
    if has_worked then
      return result
    end
    ---@cast result any
    db:abort(result.kind)
    tries = tries + 1
    if result.kind ~= "conflict" and result.kind ~= "busy" or tries == MOST_TRIES then
      error(result, 0)
    end
    needed[#needed + 1] = batch.needed and batch.needed.name
  end
end

return command
