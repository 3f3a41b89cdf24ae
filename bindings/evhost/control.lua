-- The one layer of queries and actions under the commands, the dashboard and its API. It blocks
-- and needs no loop, and plain tables go in and out, so a thread can run it. Times are Unix
-- seconds, and payloads, results and values are JSON text.
local check = require "evhost.control.request"
local queries = require "evhost.storage.queries"
local storage = require "evhost.storage"

local control = {}

---@class evhost.control.Entry
---@field [1] string its module in control/, where it is the function of its name
---@field [2] string its request's fields; those with ! are required
---@field is_free? boolean a query that makes its own transactions

---Each gets the database, the list of hosts and the request, in one read transaction.
---@type table<string, evhost.control.Entry>
control.QUERIES = {
  jobs = { "overview", "search health offset limit" },
  job = { "overview", "job!" },
  health = { "overview", "" },
  version = { "overview", "" },
  timeline = { "charts", "jobs! from to span" },
  chart = { "charts", "job! limit" },
  runs = { "runs", "job status since before host key text cursor limit" },
  run = { "runs", "id!" },
  output = { "runs", "id! attempt position" },
  queue = { "queue", "job key limit" },
  actions = { "action_log", "job limit" },
  hosts = { "hosts", "max_age wait tasks", is_free = true },
  metrics = { "metrics", "", is_free = true },
}

---Each gets the database, the request and a function for its progress.
---@type table<string, evhost.control.Entry>
control.ACTIONS = {
  enqueue = {
    "adding",
    "who! job! payload payloads after at priority key unique_for replace lock awaited",
  },
  backfill = { "adding", "who! job! from! to! dry_run" },
  cancel = { "steering", "who! id job" },
  retry = { "steering", "who! id from job failed dry_run" },
  send = { "steering", "who! id! name! value!" },
  pause = { "steering", "who! job all duration reason" },
  resume = { "steering", "who! job all" },
  forget = { "forgetting", "who! job all failed force" },
  rename = { "renaming", "who! job to!" },
}

---@alias evhost.control.Progress fun(done: integer, total: integer)

---@param db evhost.storage.Database
---@param name string
---@param request table
---@param on_progress? evhost.control.Progress
---@return table
local function answer(db, name, request, on_progress)
  local entry = control.QUERIES[name] or control.ACTIONS[name]
  local handler = require("evhost.control." .. entry[1])[name]
  request = check(request, entry[2], control.ACTIONS[name] ~= nil)
  if control.ACTIONS[name] or entry.is_free then
    return handler(db, request, on_progress or function() end)
  end
  return (storage.in_view(db, handler, request))
end

---Answers a query, or carries out an action, on a state that is open.
---@param state evhost.State
---@param name string
---@param request? table
---@param on_progress? evhost.control.Progress
---@return table? result
---@return string? message
---@return evhost.storage.ErrorKind? kind
function control.ask(state, name, request, on_progress)
  if not (control.QUERIES[name] or control.ACTIONS[name]) then
    return nil, ("there is no query or action '%s'"):format(name), "invalid"
  end
  return state:try(answer, name, request or {}, on_progress)
end

---@type table<string, evhost.State>
local open = {}

---The state may have been replaced, upgraded or renamed since, or its server restarted.
---@param db evhost.storage.Database
---@return boolean
local function is_current(db)
  db:check_place()
  local found = db:one(queries.namespace, { id = db.namespace })
  return db.location.kind ~= "memory" and found ~= nil and found.name == db.name
end

---The same for a location. The connection is kept for the next call.
---@param location evhost.storage.Location
---@param name string
---@param request? table
---@return table? result
---@return string? message
---@return evhost.storage.ErrorKind? kind
function control.call(location, name, request)
  local place = location.target .. "\0" .. location.namespace
  local state, problem = open[place], nil ---@type evhost.State?, string?
  if state and not state:try(is_current) then
    state = state:close()
  end
  if not state then
    state, problem = storage.open(location, control.ACTIONS[name] ~= nil)
    open[place] = state
  end
  if not state then
    return nil, problem, "refused"
  end
  return control.ask(state, name, request)
end

return control
