-- request:websocket: the server's side of the handshake.
local crypto = require "evhost.crypto"
local fields = require "evhost.http.fields"
local handshake = require "evhost.http.websocket.handshake"
local httpd = require "evhost.httpd"
local limits = require "evhost.http.limits"
local options = require "evhost.options"
local refusal = require "evhost.http.refusal"
local sockets = require "evhost.websocket"

local CLOSE_CODES = { returned = 1000, cancelled = 1001, failed = 1011 }

local OPTIONS =
  limits.types(handshake.LIMITS, { origins = "table", protocols = "table", headers = "table" })

---@param origin string
---@return string
local function plain_origin(origin)
  local scheme, rest = origin:lower():match "^(%a+)://(.-)/?$"
  local port = handshake.DEFAULT_PORTS[scheme]
  return port and scheme .. "://" .. rest:gsub(":" .. port .. "$", "") or origin
end

---A browser sends its cookies whichever page asks. Other clients name no origin.
---@param headers table<string, string>
---@param others string[]
---@return boolean
local function is_origin_allowed(headers, others)
  local origin = headers.origin and plain_origin(headers.origin)
  -- Behind a proxy that ends TLS, there is no telling our own scheme.
  local own = origin and (origin:match "^https?://" or "") .. (headers.host or "")
  for _, other in ipairs(others) do
    if other == "*" or plain_origin(other) == origin then
      return true
    end
  end
  return not origin or origin:find "^https?://" ~= nil and origin == plain_origin(own)
end

---@param request evhost.IncomingRequest
---@param origins string[]
local function check_upgrade(request, origins)
  local asked = request.headers
  if
    not (fields.lists(asked.upgrade, "websocket") and fields.lists(asked.connection, "upgrade"))
  then
    refusal.raise(426, "this needs a WebSocket", { Upgrade = "websocket" })
  elseif asked["sec-websocket-version"] ~= "13" then
    refusal.raise(426, "the WebSocket version must be 13", { ["Sec-WebSocket-Version"] = "13" })
  elseif
    request.method ~= "GET" or #(crypto.from_base64(asked["sec-websocket-key"] or "") or "") ~= 16
  then
    refusal.raise(400, "a WebSocket needs a GET with a key of 16 bytes")
  elseif not is_origin_allowed(asked, origins) then
    refusal.raise(403, "a WebSocket from this origin is not allowed")
  end
end

---@param request evhost.IncomingRequest
---@param given? evhost.AcceptOptions
---@return evhost.WebSocket
return function(request, given)
  given = given == nil and {} or given --[[@as table]]
  options.check("request:websocket", given, OPTIONS)
  local settings = limits.read("request:websocket", given, handshake.LIMITS)
  check_upgrade(request, given.origins or {})
  local asked = request.headers
  local protocol = handshake.choose_protocol(asked["sec-websocket-protocol"], given.protocols or {})
  local headers = fields.with_defaults(given.headers, {
    Upgrade = "websocket",
    Connection = "Upgrade",
    ["Sec-WebSocket-Accept"] = handshake.answer_to(asked["sec-websocket-key"]),
    ["Sec-WebSocket-Protocol"] = protocol,
  })
  local socket
  local stream = httpd.upgrade(request, headers, function(outcome)
    if socket then
      socket:close(CLOSE_CODES[outcome])
    end
  end)
  if not stream then
    refusal.raise(400, "a WebSocket needs HTTP/1.1, and no body")
  end
  socket = sockets.open(stream, false, protocol, settings.max_message, settings.ping_interval)
  return socket
end
