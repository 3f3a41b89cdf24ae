-- The action that gives a job, or the whole namespace, a new name.
local act = require("evhost.control.action_log").act
local declarations = require "evhost.scheduler.declarations"
local errors = require "evhost.storage.errors"
local forgetting = require "evhost.control.forgetting"
local history = require "evhost.storage.history"
local only_job = require("evhost.control.overview").only_job
local queries = require "evhost.storage.queries"
local records = require "evhost.scheduler.records"
local schema = require "evhost.storage.schema"

local renaming = {}

local RECENT = 20

-- Milliseconds for PostgreSQL to move a long history, in one statement.
local PATIENCE = 600000

local RENAME_JOB = "UPDATE evhost_jobs SET name = :name WHERE id = :id"
local RENAME_ACTIONS = [[UPDATE evhost_actions SET job_name = :name
  WHERE namespace = $namespace AND job_name = :job_name]]
local RENAME_NAMESPACE = "UPDATE evhost_namespaces SET name = :name WHERE id = $namespace"
local READDRESS_INBOX = [[UPDATE evhost_inbox SET namespace = :job_text
  WHERE namespace = :namespace_text]]
local FIRST_NUMBER = [[SELECT number FROM evhost_history
  WHERE job = :id AND kind = :kind ORDER BY number LIMIT 1]]

local RUNS_OF_JOB = ("SELECT id FROM evhost_runs WHERE job = :id AND %s"):format(schema.READY)
  .. (" UNION ALL SELECT id FROM evhost_runs WHERE job = :id AND %s"):format(schema.NOT_READY)

-- Each takes `id`, the old job, and `job`, the new one. What the new one has already wins.
local MOVES = {
  ([[UPDATE evhost_steps SET job = :job WHERE run IN (%s
    UNION ALL SELECT run FROM evhost_history WHERE job = :id AND has_steps = 1)]]):format(
    RUNS_OF_JOB
  ),
  ("UPDATE evhost_runs SET job = :job WHERE id IN (%s)"):format(RUNS_OF_JOB),
  "UPDATE evhost_history SET job = :job, number = number + :shift WHERE job = :id",
  [[UPDATE evhost_job_state SET job = :job
    WHERE job = :id AND NOT EXISTS (SELECT 1 FROM evhost_job_state WHERE job = :job)]],
  [[UPDATE evhost_keys SET job = :job
    WHERE job = :id AND key NOT IN (SELECT key FROM evhost_keys WHERE job = :job)]],
}
local SUMS = { "unfinished", "ready", "attempts", "failures", "time_spent" }
for _, column in pairs(records.COUNTS) do
  SUMS[#SUMS + 1] = column
end

---@param batch evhost.scheduler.Batch
---@param row evhost.storage.JobRow
---@return integer
local function first_number(batch, row)
  local first = 1
  for _, kind in ipairs(history.KINDS) do
    local found = batch:one(FIRST_NUMBER, { id = row.id, kind = kind })
    first = math.min(first, found and found.number or first)
  end
  return first
end

---For a script that has run with the new name already. The old records go before the new ones.
---@param batch evhost.scheduler.Batch
---@param old evhost.scheduler.Job
---@param new evhost.scheduler.Job
local function merge(batch, old, new)
  local from, into = old.row, new.row
  declarations.drop_runs(batch, old, "the job was renamed")
  if from.running > 0 or from.overlapping > 0 then
    errors.raise("declined", "job '%s' has a run under way: `evhost queue` shows it", old.name)
  end
  local shift = first_number(batch, into) - 1 - from.records
  local db = batch.db --[[@as evhost.storage.Postgres]]
  db.patience = db.patience and PATIENCE
  for _, query in ipairs(MOVES) do
    batch:ask(query, { { id = old.id, job = new.id, shift = shift } })
  end
  for _, column in ipairs(SUMS) do
    into[column] = (into[column] or 0) + (from[column] or 0)
  end
  for column in ("has_state has_details unreported previous"):gmatch "%S+" do
    into[column] = into[column] or from[column]
  end
  into.last_attempt = into.last_attempt or from.last_attempt and from.last_attempt + shift
  into.next_ready = from.next_ready and batch.now or into.next_ready
  into.recent = (from.recent .. into.recent):sub(-RECENT)
  batch:save_job(into)
  batch:notify(-1, new.id)
  table.insert(batch.forgotten, old)
end

---@param db evhost.storage.Database
---@param request table
---@param name string
local function rename_job(db, request, name)
  local row, namesake = only_job(db, request.job), db:one(queries.job_id, { name = name })
  if name == row.name or name:find "%c" then
    errors.raise("invalid", "the new name must be another, with no control characters")
  end
  return act(db, request, { row, namesake }, function(batch, jobs)
    forgetting.need_unused(batch, jobs[1])
    if namesake then
      merge(batch, jobs[1], jobs[2])
    else
      batch:write(RENAME_JOB, { id = row.id, name = name })
      batch:save_progress(jobs[1].row)
    end
    batch:write(RENAME_ACTIONS, { job_name = row.name, name = name })
    return { job = name }, { action = "rename", job_name = name, detail = "from " .. row.name }
  end)
end

---@param db evhost.storage.Database
---@param request table
function renaming.rename(db, request)
  local name = tostring(request.to)
  if request.job then
    return rename_job(db, request, name)
  end
  return act(db, request, {}, function(batch)
    forgetting.need_no_hosts(batch)
    if db:one(queries.find_namespace, { name = name }) then
      local message = "'%s' has state already; `evhost forget --all` with that name deletes it"
      errors.raise("declined", message, name)
    end
    batch:write(RENAME_NAMESPACE, { name = name })
    batch:write(READDRESS_INBOX, { namespace_text = db.name, job_text = name })
    return { namespace = name }, { action = "rename", detail = "from " .. db.name }
  end)
end

return renaming
