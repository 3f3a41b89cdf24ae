-- http.websocket: the client's side of the handshake.
local crypto = require "evhost.crypto"
local ev = require "evhost"
local fields = require "evhost.http.fields"
local handshake = require "evhost.http.websocket.handshake"
local internal = require "evhost.internal"
local limits = require "evhost.http.limits"
local options = require "evhost.options"
local read_request = require "evhost.http.request"
local sockets = require "evhost.websocket"

local connect = {}

local LIMITS = fields.with_defaults(handshake.LIMITS, { timeout = 30, send_timeout = 60 })
local LARGEST_HEAD = 64 << 10

local OPTIONS = limits.types(
  LIMITS,
  { tls = "table", ca_file = "string", protocols = "table", headers = "table" }
)

---@class evhost.http.SocketUrl
---@field is_secure boolean
---@field host string as in a Host header
---@field address string
---@field target string
---@field credentials? string

---@param url string
---@return evhost.http.SocketUrl?
local function parse_url(url)
  local scheme, authority, target = url:match "^(%a+)://([^/?#%c ]+)([^#]*)"
  local default_port = handshake.DEFAULT_PORTS[(scheme or ""):lower()]
  local credentials, host = (authority or ""):match "^(.*)@(.*)$"
  host = host or authority
  local address = default_port and (host:find ":%d+$" and host or host .. ":" .. default_port)
  if
    not address
    or target:find "%c"
    or address:find "^unix:"
    or not internal.address_kind(address)
  then
    return nil
  end
  target = target:gsub("[^!-~]", function(byte)
    return ("%%%02X"):format(byte:byte())
  end)
  return {
    is_secure = default_port == 443,
    host = host,
    address = address,
    target = target:find "^/" and target or "/" .. target,
    credentials = credentials and credentials:gsub("%%(%x%x)", crypto.from_hex),
  }
end

---@param stream evhost.Stream
---@return integer? status nil if it is not HTTP
---@return table<string, string> headers
local function read_reply(stream)
  stream:limit(LARGEST_HEAD)
  local status = (stream:read "l" or ""):match "^HTTP/1%.[01] (%d%d%d)"
  local headers, size = {}, 0
  while status do
    local line = stream:read "l" or ""
    local name, value = line:match "^([^:%s]+):(.*)\r$"
    size = size + #line
    if not name or size > LARGEST_HEAD then
      return line == "\r" and math.tointeger(status) or nil, headers
    end
    name, value = name:lower(), (value:match "^.*%S" or ""):match "^%s*(.*)"
    headers[name] = headers[name] and headers[name] .. ", " .. value or value
  end
  return nil, headers
end

---@param headers table<string, string>
---@param key string
---@param protocols string[]
---@return boolean
local function is_good_answer(headers, key, protocols)
  local protocol = headers["sec-websocket-protocol"]
  return fields.lists(headers.upgrade, "websocket")
    and fields.lists(headers.connection, "upgrade")
    and headers["sec-websocket-accept"] == handshake.answer_to(key)
    and not headers["sec-websocket-extensions"]
    and protocol == handshake.choose_protocol(protocol, protocols)
end

---@param url evhost.http.SocketUrl
---@param key string
---@param given evhost.WebSocketOptions
---@return string
local function request_text(url, key, given)
  local headers = fields.with_defaults(given.headers, {
    Host = url.host,
    Upgrade = "websocket",
    Connection = "Upgrade",
    Authorization = url.credentials and "Basic " .. crypto.base64(url.credentials),
    ["User-Agent"] = "evhost/" .. ev.version,
    ["Sec-WebSocket-Version"] = "13",
    ["Sec-WebSocket-Key"] = key,
    ["Sec-WebSocket-Protocol"] = given.protocols
      and given.protocols[1]
      and table.concat(given.protocols, ", "),
  })
  local lines = { ("GET %s HTTP/1.1"):format(url.target) }
  for _, field in ipairs(read_request({ url = url.host, headers = headers }).fields) do
    lines[#lines + 1] = field.line:gsub("^([^:]*);$", "%1:")
  end
  return table.concat(lines, "\r\n") .. "\r\n\r\n"
end

---@param url string
---@param given? evhost.WebSocketOptions
---@return evhost.WebSocket? socket
---@return string? message
---@return string? code
function connect.websocket(url, given, ...)
  options.check_extra("http.websocket", ...)
  if type(url) ~= "string" then
    error("http.websocket: url must be a string, got " .. type(url), 2)
  end
  given = given == nil and {} or given --[[@as table]]
  options.check("http.websocket", given, OPTIONS)
  local settings = limits.read("http.websocket", given, LIMITS)
  local parts, key = parse_url(url), crypto.base64(crypto.random(16))
  if not parts then
    return nil, "WebSocket: bad URL: it must be ws:// or wss://, a host and a path", "EINVAL"
  end
  local is_good, text = pcall(request_text, parts, key, given)
  if not is_good then
    error("http.websocket: " .. text, 2)
  end
  internal.check_mode "a WebSocket"
  local tls = parts.is_secure and fields.with_defaults(given.tls, { ca_file = given.ca_file })

  local function shake_hands()
    local stream, message, code = ev.connect(parts.address, { tls = tls })
    if not stream then
      return nil, message, code
    end
    local socket
    local _ <close> = setmetatable({}, {
      __close = function()
        return socket or stream:close()
      end,
    })
    stream:write(text)
    local status, headers = read_reply(stream)
    if status ~= 101 or not is_good_answer(headers, key, given.protocols or {}) then
      local reason = status ~= 101 and status and "status " .. status or "a bad handshake"
      return nil, ("WebSocket %s: %s"):format(parts.address, reason), "EPROTO"
    end
    local protocol = headers["sec-websocket-protocol"]
    socket = sockets.open(
      stream,
      true,
      protocol,
      settings.max_message,
      settings.ping_interval,
      settings.send_timeout
    )
    return socket
  end

  local in_time, socket, message, code = ev.timeout(settings.timeout, shake_hands)
  if not in_time then
    return nil, ("WebSocket %s: timed out"):format(parts.address), "ETIMEDOUT"
  end
  return socket, message, code
end

return connect
