-- Locks and reads what a batch works on. A job's row, and the runs that this host has of it, stay
-- in memory between transactions, and are read again only if the row's version has changed.
local queries = require "evhost.storage.queries"

local loading = {}

local NONE = {}

---@class evhost.scheduler.KeyHolders
---@field runs evhost.storage.Run[] the run that has the key, and its successor; some may have ended
---@field kept? { run: integer, expires: integer } the run that has ended, and still has it

---@param a { id: integer }
---@param b { id: integer }
---@return boolean
local function by_id(a, b)
  return a.id < b.id
end

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
local function add_row(batch, job)
  -- stylua: ignore
  job.row = {
    id = batch.db:next_id "job", name = job.name, version = 0, jitter = 0, running = 0,
    unfinished = 0, ready = 0, overlapping = 0, records = 0, kept_ok = 0, kept_failed = 0,
    kept_skipped = 0, kept_retryable = 0, recent = "", is_new = true, epoch = batch.db.epoch,
  }
  job.id, batch.locked[job.row.id] = job.row.id, job
  batch:save_job(job.row)
end

---@param batch evhost.scheduler.Batch
---@param jobs evhost.scheduler.Job[]
local function find_ids(batch, jobs)
  local unknown, by_name = {}, batch.declared.jobs
  for at = 1, #jobs do
    local job = jobs[at]
    if not job.id then
      unknown[#unknown + 1] = job
    end
  end
  for _, found in ipairs(unknown[1] and batch.db:fetch(queries.job_id, unknown) or unknown) do
    by_name[found.name].id = found.id
  end
end

---Asks for the locks of the batch's jobs. One that has messages is waited for; one that is only due
---is passed over if another host has it. After a wait that was too long, all are passed over.
---@param batch evhost.scheduler.Batch
---@return table[][] versions for `loading.read_jobs`
function loading.lock_jobs(batch)
  local db, needed, wanted, new, runs = batch.db, {}, {}, 0, 0
  find_ids(batch, batch.jobs)
  for at = 1, #batch.jobs do
    local job = batch.jobs[at]
    local messages, row = batch.messages[job], job.row
    if not job.id then
      new = new + (job.mode ~= "other" and 1 or 0)
    elseif row and row.epoch and row.epoch == db.epoch then
      batch.locked[job.id] = job
    else
      local list = messages and not batch.is_wary and needed or wanted
      list[#list + 1] = job
    end
    if db.lease then
      runs = runs + (not messages and job.schedule and 1 or 0)
      for _, message in ipairs(messages or NONE) do
        runs = runs + (message.payloads and #message.payloads or 0)
      end
    end
  end
  if db.lease then
    table.sort(needed, by_id) -- or two hosts could wait for each other
  end
  local is_brief = batch.is_impatient and needed[1] ~= nil
  if is_brief then
    db:limit_lock_waits(true)
  end
  local versions = { db:send(queries.lock_job, needed), db:send(queries.lock_free_job, wanted) }
  if is_brief then
    db:limit_lock_waits(false)
  end
  db:expect_ids("job", new)
  db:expect_ids("run", runs)
  versions.jobs = table.move(wanted, 1, #wanted, #needed + 1, needed)
  return versions
end

---The one table that stands for a stored run.
---@param batch evhost.scheduler.Batch
---@param stored evhost.storage.Run as it has just been read
---@return evhost.storage.Run
function loading.adopt(batch, stored)
  local row = assert(batch.locked[stored.job].row)
  local run = loading.known_run(batch, row, stored.id)
  if run then
    return run
  end
  local seen = batch.seen_runs
  stored.row, batch.declared.runs[stored.id], seen[#seen + 1] = row, stored, stored
  return stored
end

---@param batch evhost.scheduler.Batch
---@param stale evhost.scheduler.Job[]
local function read_rows(batch, stale)
  local with_open = {}
  for _, row in ipairs(batch:fetch(queries.job, stale)) do
    batch.locked[row.id].row, row.epoch = row, batch.db.epoch
    if row.overlapping > 0 then
      with_open[#with_open + 1] = row
    end
  end
  local runs = batch:fetch(queries.overlapping_runs, with_open)
  table.sort(runs, by_id)
  for _, stored in ipairs(runs) do
    local run = loading.adopt(batch, stored)
    run.row.open = run.row.open or {}
    table.insert(run.row.open, run)
  end
end

---@param batch evhost.scheduler.Batch
---@param jobs evhost.scheduler.Job[]
---@param versions table[][]
local function take_locked(batch, jobs, versions)
  local of_id, stale = {}, {}
  for _, job in ipairs(jobs) do
    of_id[job.id] = job
  end
  for _, list in ipairs(versions) do
    for _, found in ipairs(list) do
      local job = of_id[found.id]
      batch.locked[found.id] = job
      if job.row and job.row.version == found.version then
        job.row.epoch = batch.db.epoch
      else
        stale[#stale + 1] = job
      end
    end
  end
  read_rows(batch, stale)
end

---Reads the rows that have changed, and makes those of new jobs.
---@param batch evhost.scheduler.Batch
---@param versions table
---@return evhost.scheduler.Job[] put_off as another host has them
---@return evhost.scheduler.Job[] missing that nobody has declared
function loading.read_jobs(batch, versions)
  take_locked(batch, versions.jobs, versions)
  local kept, put_off, missing = {}, {}, {}
  for at = 1, #batch.jobs do
    local job = batch.jobs[at]
    if job.id and not batch.locked[job.id] then
      job.id, job.row = nil, nil -- it may also have been forgotten, or renamed
      put_off[#put_off + 1] = job
    elseif not job.id and job.mode == "other" then
      missing[#missing + 1] = job
    else
      kept[#kept + 1] = job
      if not job.id then
        add_row(batch, job)
      end
    end
  end
  batch.jobs = kept
  return put_off, missing
end

---Locks one more job, which another has led to.
---@param batch evhost.scheduler.Batch
---@param name string
---@return evhost.scheduler.Job? job nil if the state has none of that name
function loading.job_named(batch, name)
  local job = batch.declared:job(name)
  if not batch.locked[job.id] then
    table.insert(batch.extra, job)
    job.id = false
    find_ids(batch, { job })
    if not job.id and job.mode == "other" then
      return nil
    elseif job.id then
      take_locked(batch, { job }, { batch:fetch(queries.lock_free_job, { job }) })
    end
    if not batch.locked[job.id] then
      batch:yield_to(job)
    end
  end
  return job
end

---@param batch evhost.scheduler.Batch
---@param id integer
---@return evhost.scheduler.Job?
function loading.job(batch, id)
  local found = not batch.locked[id] and batch:one(queries.job_name, { id = id })
  return batch.locked[id] or found and loading.job_named(batch, found.name) or nil
end

---@param batch evhost.scheduler.Batch
---@param row evhost.storage.JobRow
---@param id integer
---@return evhost.storage.Run?
function loading.known_run(batch, row, id)
  local run = batch.declared.runs[id]
  if run and run.row == row then
    return run
  end
  local open = row.open or NONE
  for i = 1, #open do
    if open[i].id == id then
      return open[i]
    end
  end
  return nil
end

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param id integer
---@return evhost.storage.Run? run if it is the job's, and has not ended
function loading.run(batch, job, id)
  local run = loading.known_run(batch, job.row, id)
  if not run then
    run = batch:one(queries.run, { id = id })
    run = run and run.job == job.id and loading.adopt(batch, run) or nil
  end
  return run and run.status ~= "ended" and run or nil
end

---@param batch evhost.scheduler.Batch
---@param query string
---@param rows table[]
---@return evhost.storage.Run[]
function loading.runs(batch, query, rows)
  local runs = batch:fetch(query, rows)
  for i = 1, #runs do
    runs[i] = loading.adopt(batch, runs[i])
  end
  return runs
end

---@param batch evhost.scheduler.Batch
---@param wanted { job: integer, key: string }[]
local function read_keys(batch, wanted)
  local kept = batch:ask(queries.kept_key, wanted)
  for _, run in ipairs(loading.runs(batch, queries.runs_with_key, wanted)) do
    local runs = batch.keys[run.job .. " " .. run.key].runs
    table.insert(runs, runs[1] and runs[1].id > run.id and 1 or #runs + 1, run)
  end
  for _, found in ipairs(kept) do
    batch.keys[found.job .. " " .. found.key].kept = found
  end
end

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param key string
---@param wanted table[] gets the key, if it has yet to be read
---@return evhost.scheduler.KeyHolders
local function want_key(batch, job, key, wanted)
  local name = job.id .. " " .. key
  if not batch.keys[name] then
    batch.keys[name], wanted[#wanted + 1] = { runs = {} }, { job = job.id, key = key }
  end
  return batch.keys[name]
end

---Reads keys ahead, for `loading.key`.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param keys string[]
function loading.read_keys(batch, job, keys)
  local wanted = {}
  for _, key in ipairs(keys) do
    want_key(batch, job, key, wanted)
  end
  read_keys(batch, wanted)
end

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param key string
---@return evhost.scheduler.KeyHolders
function loading.key(batch, job, key)
  loading.read_keys(batch, job, { key })
  local holders = batch.keys[job.id .. " " .. key]
  for i = #holders.runs, 1, -1 do
    if holders.runs[i].status == "ended" then
      table.remove(holders.runs, i)
    end
  end
  return holders
end

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param ref integer|string an id, or a key
---@return evhost.storage.Run?
function loading.referenced(batch, job, ref)
  if type(ref) == "string" then
    return loading.key(batch, job, ref).runs[1]
  end
  return loading.run(batch, job, ref)
end

---Reads steps ahead, for `loading.step`.
---@param batch evhost.scheduler.Batch
---@param steps { run: integer, name: string }[]
function loading.read_steps(batch, steps)
  local known, wanted = batch.steps, {}
  for _, step in ipairs(steps) do
    local name = step.run .. " " .. step.name
    if known[name] == nil then
      known[name], wanted[#wanted + 1] = false, step
    end
  end
  for _, step in ipairs(batch:fetch(queries.step, wanted)) do
    known[step.run .. " " .. step.name] = step
  end
end

---@param batch evhost.scheduler.Batch
---@param run integer
---@param name string
---@return evhost.storage.Step?
function loading.step(batch, run, name)
  loading.read_steps(batch, { { run = run, name = name } })
  return batch.steps[run .. " " .. name] or nil
end

---Reads together what the messages are going to ask for one by one.
---@param batch evhost.scheduler.Batch
function loading.read_ahead(batch)
  local runs, keys, steps = {}, {}, {}
  for at = 1, #batch.jobs do
    local job = batch.jobs[at]
    local messages = batch.messages[job] or NONE
    for i = 1, #messages do
      local message = messages[i]
      local ref = message.id or message.ref or message.options and message.options.key
      if type(ref) == "string" then
        want_key(batch, job, ref, keys)
      elseif ref and not loading.known_run(batch, job.row, ref) then
        runs[#runs + 1] = { id = ref }
      end
      if message.names and math.type(ref) then
        for _, name in ipairs(message.names) do
          steps[#steps + 1] = { run = ref, name = name }
        end
      end
    end
  end
  for _, run in ipairs(batch:fetch(queries.run, runs)) do
    if batch.locked[run.job] then
      loading.adopt(batch, run)
    end
  end
  read_keys(batch, keys)
  loading.read_steps(batch, steps)
end

return loading
