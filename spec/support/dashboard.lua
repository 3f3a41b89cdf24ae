-- A dashboard on loopback for specs, and a client for its API.
local commands = require "spec.support.commands"
local http = require "socket.http"
local json = require "evhost.json"
local ltn12 = require "ltn12"
local shell = require "spec.support.shell"

local dashboard =
  { TOKEN = "operator-token-of-the-specs", READ_TOKEN = "reader-token-of-the-specs" }

local Site = {}
Site.__index = Site

-- A project of spec.support.commands, with both tokens in its environment.
function dashboard.project(code, flags)
  local project = commands.project(code, flags)
  project.env.EVHOST_TOKEN, project.env.EVHOST_READ_TOKEN = dashboard.TOKEN, dashboard.READ_TOKEN
  return project
end

-- Starts a command line that serves the dashboard; by default the host, with `--dashboard`.
function dashboard.start(project, line, ...)
  local child = project:start(line or "--grace 0s --dashboard 0 jobs.lua", ...)
  local url = child:await "https?://127%.0%.0%.1:%d+/"
  return setmetatable({ child = child, url = url, project = project }, Site)
end

function Site:close()
  if not self.child.result then
    self.child:signal "TERM"
  end
  return self.child:wait()
end
Site.__close = Site.close

function dashboard.bearer(token)
  return { Authorization = "Bearer " .. token }
end

-- `line` is such as "GET /api/jobs". With no headers it has the operator's token.
-- Gives { status, headers, body, json }.
function Site:ask(line, body, headers)
  local method, path = line:match "^(%u+) /(.*)"
  local sent, pieces = { ["Content-Length"] = #(body or "") }, {}
  for name, value in pairs(headers or dashboard.bearer(dashboard.TOKEN)) do
    sent[name] = value
  end
  local _, status, received = assert(http.request {
    url = self.url .. path,
    method = method,
    headers = sent,
    redirect = false,
    source = ltn12.source.string(body or ""),
    sink = ltn12.sink.table(pieces),
  })
  local reply = { status = status, headers = received, body = table.concat(pieces) }
  local is_json = received["content-type"] == "application/json" and method ~= "HEAD"
  reply.json = is_json and json.decode(reply.body) or nil
  return reply
end

-- The JSON of a request that must succeed.
function Site:call(line, body)
  local reply = self:ask(line, body)
  return reply.status == 200 and reply.json or error(reply.status .. " " .. reply.body, 2)
end

function Site:await_jobs(count)
  shell.eventually(function()
    return self:ask("GET /api/jobs").json.total == count
  end, count .. " jobs")
  return self
end

function Site:await_run(id, status)
  return shell.eventually(function()
    local run = self:call("GET /api/runs/" .. id)
    return run.status == status and run
  end, ("run %d to be %s"):format(id, status))
end

-- Adds a run, and returns its id: once it has that status, if one is given.
function Site:enqueue(job, payload, status)
  local id = self:call(("POST /api/jobs/%s/runs"):format(job), payload).id
  return status and self:await_run(id, status).id or id
end

-- Sends the login form, and returns the reply and the cookie.
function Site:log_in(token, headers)
  headers = headers or {}
  headers["Content-Type"] = "application/x-www-form-urlencoded"
  local reply = self:ask("POST /", "token=" .. token, headers)
  return reply, (reply.headers["set-cookie"] or ""):match "^[^;]+"
end

return dashboard
