-- The record of actions: who asked for what, and when. `act` is the one way to carry one out.
local command = require "evhost.scheduler.command"
local time = require("evhost.control.shapes").time

local action_log = {}

local PAGE, KEPT = 50, 10000

local ADD = [[INSERT INTO evhost_actions (namespace, time, who, action, job_name, run, detail)
  VALUES ($namespace, :time, :who, :action, :job_name, :run, :detail)]]
local PRUNE = [[DELETE FROM evhost_actions WHERE namespace = $namespace AND id <= (
  SELECT id FROM evhost_actions WHERE namespace = $namespace
  ORDER BY id DESC LIMIT 1 OFFSET :count)]]
local LATEST = [[SELECT time, who, action, job_name AS job, run, detail FROM evhost_actions
  WHERE namespace = $namespace %s ORDER BY id DESC LIMIT :count]]

---@class evhost.control.Note
---@field action string
---@field job_name? string
---@field run? integer
---@field detail? string

---Does `work` under the locks of some jobs, and records it in the same transaction. The work may
---be done again, if another host came between.
---@param db evhost.storage.Database
---@param request { who: string }
---@param rows { name: string }[]
---@param work function gets the batch and the jobs, and gives its result and an evhost.control.Note
---@return any result
function action_log.act(db, request, rows, work)
  return command.run(db, rows, function(batch, jobs)
    local result, note = work(batch, jobs)
    if note then
      batch:write(ADD, setmetatable({ time = batch.now, who = request.who }, { __index = note }))
      batch:write(PRUNE, { count = KEPT })
    end
    return result
  end)
end

---@param db evhost.storage.Database
---@param condition string
---@param wanted table
---@return table[]
local function read(db, condition, wanted)
  local actions = db:fetch(LATEST:format(condition), { wanted })
  for _, action in ipairs(actions) do
    action.time, action.id, action.run = time(action.time), action.run, nil
  end
  return actions
end

---@param db evhost.storage.Database
---@param id integer
---@return table[] newest first
function action_log.of_run(db, id)
  return read(db, "AND run = :run", { run = id, count = PAGE })
end

---A job's include those that were on all jobs.
---@param db evhost.storage.Database
---@param request table
function action_log.actions(db, _, request)
  local condition = request.job and "AND (job_name = :job_name OR job_name IS NULL)" or ""
  local wanted = { job_name = request.job, count = request.limit or PAGE }
  return { actions = read(db, condition, wanted) }
end

return action_log
