-- The routes under /api/ that are one call of evhost.control, and /metrics.
local ev = require "evhost"
local json = require "evhost.json"
local locate = require "evhost.dashboard.locate"
local reply = require "evhost.dashboard.reply"

local REFRESH_AGE = 1

local QUERIES = {
  ["jobs"] = "jobs",
  ["jobs/:job"] = "job",
  ["jobs/:job/chart"] = "chart",
  ["timeline"] = "timeline",
  ["runs"] = "runs",
  ["runs/:id"] = "run",
  ["queue"] = "queue",
  ["hosts"] = "hosts",
  ["actions"] = "actions",
}

-- `body` names the field that gets the body as it is. Otherwise the body is an object of fields.
---@type table<string, { name: string, body?: string, fixed?: table }>
local ACTIONS = {
  ["jobs/:job/runs"] = { name = "enqueue", body = "payload" },
  ["jobs/:job/pause"] = { name = "pause" },
  ["jobs/:job/resume"] = { name = "resume" },
  ["jobs/:job/backfill"] = { name = "backfill" },
  ["jobs/:job/cancel"] = { name = "cancel" },
  ["jobs/:job/retry"] = { name = "retry", fixed = { failed = true } },
  ["pause"] = { name = "pause", fixed = { all = true } },
  ["resume"] = { name = "resume", fixed = { all = true } },
  ["runs/:id/cancel"] = { name = "cancel" },
  ["runs/:id/retry"] = { name = "retry" },
  ["runs/:id/values/:name"] = { name = "send", body = "value" },
}

---A name such as ".." can't stand in a path, so "-" does, and the query has the name.
---@param request evhost.IncomingRequest
---@param fields table
---@return table fields with those of the query and the path
local function add_fields(request, fields)
  for name, value in pairs(request.query) do
    fields[name] = value
  end
  for name, value in pairs(request.params) do
    fields[name] = value == "-" and request.query[name] or value
  end
  return fields
end

---@param backend evhost.dashboard.Backend
---@param name string
---@param request evhost.IncomingRequest
---@return evhost.HttpReply
local function query(backend, name, request)
  local fields = add_fields(request, {})
  local form = fields.values == "text" and "json with texts" or "json"
  fields.values = nil
  fields.jobs = type(fields.jobs) == "string" and { fields.jobs } or fields.jobs
  local answer, message, kind
  if request.headers["x-evhost-refresh"] then
    answer, message, kind = backend:refresh(REFRESH_AGE, name, fields, form)
  else
    answer, message, kind = backend:call("queries", name, fields, form)
  end
  return answer and reply.json(answer) or reply.failure(message, kind)
end

---@param body string
---@param field? string
---@return table? fields
---@return string? problem
local function read_body(body, field)
  if not body:find "%S" then
    return {}
  elseif field then
    return { [field] = body }
  end
  local is_json, fields = pcall(json.decode, body)
  if not is_json or not body:find '^[^%w%["]*{' then
    return nil, "the body must be a JSON object" .. (is_json and "" or ": " .. tostring(fields))
  end
  for name, value in pairs(fields) do
    fields[name] = value ~= json.null and value or nil
  end
  return fields
end

---@param backend evhost.dashboard.Backend
---@param action { name: string, body?: string, fixed?: table }
---@param request evhost.IncomingRequest
---@param visitor evhost.dashboard.Visitor
---@return evhost.HttpReply
local function act(backend, action, request, visitor)
  local fields, problem = read_body(request:body(), action.body)
  if not fields then
    return reply.failure(problem, "invalid")
  end
  add_fields(request, fields)
  for name, value in pairs(action.fixed or {}) do
    fields[name] = value
  end
  fields.who = visitor.name
  local answer, message, kind = backend:call("actions", action.name, fields, "json")
  return answer and reply.json(answer) or reply.failure(message, kind)
end

---@param backend evhost.dashboard.Backend
---@return table<string, evhost.dashboard.Handler>
return function(backend)
  local routes = {}
  for path, name in pairs(QUERIES) do
    routes["GET /api/" .. path] = function(request)
      return query(backend, name, request)
    end
  end
  for path, action in pairs(ACTIONS) do
    routes["POST /api/" .. path] = function(request, visitor)
      return act(backend, action, request, visitor)
    end
  end
  routes["GET /api/session"] = function(_, visitor)
    local location = locate()
    local session = { role = visitor.role, version = ev.version, now = ev.time() }
    session.namespace = location and location.namespace
    return reply.json(json.encode(session, { invalid_utf8 = "replace" }))
  end
  routes["GET /metrics"] = function()
    local answer, message, kind = backend:call("queries", "metrics", {}, "table")
    local headers = { ["Content-Type"] = "text/plain; version=0.0.4; charset=utf-8" }
    return answer and { body = answer.text, headers = headers } or reply.failure(message, kind)
  end
  return routes
end
