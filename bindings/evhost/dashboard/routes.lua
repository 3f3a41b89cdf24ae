-- Every route of the dashboard, and the one check that stands before them all.
local Access = require "evhost.dashboard.access"
local ev = require "evhost"
local login = require "evhost.dashboard.login"
local reply = require "evhost.dashboard.reply"

local HEALTH_AGE, HEALTH_PATIENCE = 0.5, 5
local ANY_REPORT = 1e9

---@class evhost.dashboard.Visitor
---@field role evhost.dashboard.Role
---@field name string for the record of actions

---@alias evhost.dashboard.Handler
---| fun(request: evhost.IncomingRequest, visitor: evhost.dashboard.Visitor): evhost.HttpReply?

---@param access evhost.dashboard.Access
---@param handler evhost.dashboard.Handler
---@param request evhost.IncomingRequest
---@return evhost.HttpReply?
local function admit(access, handler, request)
  local is_reading = request.method == "GET" or request.method == "HEAD"
  local is_ours = Access.is_from_our_page(request)
  local role, is_browser = access:identify(request)
  if not is_reading and (is_ours == false or role and is_browser and not is_ours) then
    return reply.error(403, "an action must come from the dashboard's own page, or have a token")
  elseif request.path == "/" and request.method == "POST" then
    return login.by_form(access, request)
  elseif request.path == "/" and request.query.login then
    return login.by_link(access, request)
  elseif not role then
    return request.path == "/" and login.form()
      or reply.error(401, "this needs a token, as 'Authorization: Bearer TOKEN'")
  elseif not is_reading and role ~= "operator" and request.path ~= "/logout" then
    return reply.error(403, "this token may only read")
  end
  local peer = request.peer:gsub(":%d+$", "")
  local name = ("%s (%s)"):format(is_browser and "dashboard" or "API", peer)
  return handler(request, { role = role, name = name })
end

---@param answer? evhost.HttpReply
---@return evhost.HttpReply?
local function finish(answer)
  if answer then
    answer.headers = reply.headers(answer.headers)
    answer.headers["WWW-Authenticate"] = answer.status == 401 and 'Bearer realm="evhost"' or nil
  end
  return answer
end

---@param name string
---@return evhost.HttpReply
local function page_file(name)
  return { root = login.FOLDER, file = name, headers = { ["Cache-Control"] = "private, no-cache" } }
end

---@param access evhost.dashboard.Access
---@return table<string, evhost.dashboard.Handler>
local function page_routes(access)
  return {
    ["GET /"] = function()
      return page_file "index.html"
    end,
    ["GET /page/:name"] = function(request)
      return page_file(request.params.name)
    end,
    ["POST /logout"] = function(request)
      return { status = 204, headers = { ["Set-Cookie"] = access:session(request) } }
    end,
    ["/*path"] = function(request)
      return reply.error(404, ("there is no %s %s"):format(request.method, request.path))
    end,
  }
end

---@param backend evhost.dashboard.Backend
---@return boolean
local function has_scheduling_host(backend)
  local answer = backend:refresh(HEALTH_AGE, "hosts", { max_age = ANY_REPORT, wait = 0 }, "table")
  for _, host in ipairs(answer and answer.hosts or {}) do
    if host.alive and host.scheduling then
      return true
    end
  end
  return false
end

---@param access evhost.dashboard.Access
---@param backend evhost.dashboard.Backend
---@return table<string, evhost.HttpHandler>
return function(access, backend)
  local routes = {}
  for _, group in ipairs {
    page_routes(access),
    require "evhost.dashboard.api"(backend),
    require "evhost.dashboard.output"(backend),
  } do
    for route, handler in pairs(group) do
      routes[route] = function(request)
        return finish(admit(access, handler, request))
      end
    end
  end
  routes["GET /healthz"] = function()
    local in_time, is_up = ev.timeout(HEALTH_PATIENCE, has_scheduling_host, backend)
    return finish { status = in_time and is_up and 200 or 503, body = "" }
  end
  return routes
end
