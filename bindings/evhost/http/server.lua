-- http.serve: its options and routes, and the loop that answers a connection's requests.
local ev = require "evhost"
local internal = require "evhost.internal"
local limits = require "evhost.http.limits"
local net = require "evhost.net"
local options = require "evhost.options"
local refusal = require "evhost.http.refusal"

if not package.searchpath("evhost.httpd", package.cpath) then
  error("the HTTP server was not built: install llhttp, and build evhost again", 0)
end
local httpd = require "evhost.httpd"
local send_file = require "evhost.http.files"
require "evhost.http.incoming"

local server = {}

local LIMITS = {
  max_head = 32 << 10,
  max_body = 16 << 20,
  head_timeout = 10,
  body_timeout = 30,
  idle_timeout = 75,
  send_timeout = 60,
}

local OPTIONS = limits.types(LIMITS, { tls = "table" })

local next_request, respond, trace = httpd.next_request, httpd.respond, httpd.trace

---@param exchange evhost.httpd.Exchange
---@param request evhost.IncomingRequest
---@param reply evhost.HttpReply
local function send_stream(exchange, request, reply)
  local status = math.tointeger(reply.status or 200) or 200
  if httpd.begin_stream(request, status, reply.headers, "text/plain; charset=utf-8") then
    reply.body(function(...)
      return httpd.write(request, ...)
    end)
  end
  respond(exchange)
end

---@param exchange evhost.httpd.Exchange
local function answer_requests(exchange)
  for handler, request in next_request, exchange do
    local reply = respond(exchange, handler(request))
    if reply then
      (reply.file and send_file or send_stream)(exchange, request, reply)
    end
  end
end

---@param exchange evhost.httpd.Exchange
---@param problem any what a handler has raised
local function recover(exchange, problem)
  local request, can_reply = httpd.abandon(exchange)
  local reply = refusal.reply(problem)
  if not reply then
    httpd.log_failure(
      problem,
      ("in a request from %s\n"):format(request and request.peer or "a client")
    )
  end
  if can_reply then
    respond(exchange, reply or { status = 500, body = "Internal Server Error\n" })
  end
end

---Runs each time that an idle connection has input.
---@param exchange evhost.httpd.Exchange
local function serve_connection(exchange)
  local _ <close> = exchange
  while true do
    local ok, problem = xpcall(answer_requests, trace, exchange)
    if ok or ev.cancelled(problem) then
      return
    end
    recover(exchange, problem)
  end
end

---@param request evhost.IncomingRequest
---@return evhost.HttpReply
local function no_route(request)
  local allowed = httpd.allowed_methods(request)
  if not allowed[1] then
    return { status = 404, body = "Not Found\n" }
  end
  local headers = { Allow = table.concat(allowed, ", ") }
  return { status = 405, headers = headers, body = "Method Not Allowed\n" }
end

---@param site userdata
---@param routes table[] each is a handler, and the names of its parameters
---@param key any such as "GET /users/:id"
---@param handler any
---@return string? problem
local function add_route(site, routes, key, handler)
  local method, pattern = tostring(key):match "^%s*([%a-]*)%s*(/[^%s?#]*)%s*$"
  if not pattern then
    return 'it must be a method and a path with no query, such as "GET /users/:id"'
  elseif not internal.is_callable(handler) then
    return "its handler must be a function, got " .. type(handler)
  end
  local route, seen = { handler }, {}
  for name in pattern:gmatch "/[:*]([^/]*)" do
    if not name:find "^[%w_]+$" or seen[name] then
      return "each ':' or '*' needs a name of its own, which is the rest of its segment"
    end
    route[#route + 1], seen[name] = name, true
  end
  routes[#routes + 1] = route
  return httpd.add_route(site, method ~= "" and method:upper() or nil, pattern, #routes)
end

---@param address string
---@param site userdata
---@return evhost.Server? server
---@return string? message
---@return string? code
local function listen(address, site)
  local acceptor = httpd.open_site(site)
  local handle, message, code
  net.acceptors[acceptor] = true
  local _ <close> = setmetatable({}, {
    __close = function()
      net.acceptors[acceptor] = nil
      httpd.attach_site(site, handle)
    end,
  })
  handle, message, code = ev.listen(address, acceptor --[[@as function]])
  return handle, message, code
end

---@param address string
---@param handlers table<string, evhost.HttpHandler>|evhost.HttpHandler
---@param given? evhost.ServeOptions
---@return evhost.Server? server
---@return string? message
---@return string? code
function server.serve(address, handlers, given, ...)
  net.check_address("http.serve", address)
  options.check_extra("http.serve", ...)
  given = given == nil and {} or given --[[@as evhost.ServeOptions]]
  options.check("http.serve", given, OPTIONS)
  local is_one = internal.is_callable(handlers)
  if not is_one and type(handlers) ~= "table" then
    error("http.serve: expected a table of routes or a function, got " .. type(handlers), 2)
  end
  local settings = limits.read("http.serve", given --[[@as table]], LIMITS)
  local tls = net.tls_options("http.serve", given.tls)
  internal.check_mode "http.serve"
  local context, message, code
  if tls then
    context, message, code = require("evhost.net.tls").context(tls, true)
  end
  if message then
    return nil, ("listen %s: %s"):format(address, message), code
  end
  local routes = { [0] = { is_one and handlers or no_route } }
  local site = httpd.new_site(settings, internal.with_boundary(serve_connection), routes, context)
  for key, handler in
    pairs(is_one and {} or handlers --[[@as table]])
  do
    local problem = add_route(site, routes, key, handler)
    if problem then
      error(("http.serve: bad route %q: %s"):format(tostring(key), problem), 2)
    end
  end
  return listen(address, site)
end

return server
