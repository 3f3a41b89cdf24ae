-- The options of TLS, and the contexts that they stand for.
local ev = require "evhost"
local options = require "evhost.options"

if not package.searchpath("evhost.tls", package.cpath) then
  error("TLS was not built: install libssl-dev, and build evhost again", 0)
end
local openssl = require "evhost.tls"

local tls = { certificate = openssl.certificate }

local OPTIONS = { certificate = "string", key = "string", ca_file = "string", host = "string" }
local HANDSHAKE_TIMEOUT = 10
local MOST_CONTEXTS = 64

-- Parsing certificates takes far longer than reading them. Files are compared each time, so a
-- renewed one takes effect.
---@type table<string, {context: userdata, [integer]: string|false}>
local contexts, context_count = {}, 0

---@param given evhost.TlsOptions
---@param is_server boolean
---@return string? problem
function tls.problem(given, is_server)
  local problem = options.problem(given, OPTIONS)
  if problem then
    return problem
  elseif is_server and given.host then
    return "option 'host' is for a client"
  elseif not given.certificate and (is_server or given.key) then
    return "option 'certificate' is missing"
  elseif not is_server and not given.host then
    return "option 'host' is missing: the name that the peer's certificate must have"
  elseif not is_server and not given.host:find "^[%w_:][%w_.:-]*$" then
    return "option 'host' must be a name or an IP address"
  end
  return nil
end

---@param path? string
---@return string|false|nil text false for no path
---@return string? message
---@return string? code
local function read(path)
  if not path or path:find("-----BEGIN ", 1, true) then
    return path or false
  end
  local file <close>, _, errno = io.open(path, "rb")
  local text
  if file then
    text, _, errno = file:read "a"
  end
  if text then
    return text
  end
  return openssl.failure("cannot read " .. path, errno --[[@as integer]])
end

---@param given evhost.TlsOptions
---@param is_server boolean
---@return userdata? context
---@return string? message
---@return string? code
function tls.context(given, is_server)
  local paths, texts = { given.certificate, given.key or given.certificate, given.ca_file }, {}
  local name = ("%s %q %q %q"):format(is_server, paths[1], paths[2], paths[3])
  local known = contexts[name] ---@type table?
  for i = 1, 3 do
    local text, message, code = read(paths[i])
    if text == nil then
      return nil, message, code
    end
    texts[i], known = text, known and known[i] == text and known or nil
  end
  if known then
    return known.context
  end
  local context, problem = openssl.new_context(is_server, table.unpack(texts))
  if not context then
    return nil, problem, "EINVAL"
  elseif context_count == MOST_CONTEXTS then
    contexts, context_count = {}, 0
  end
  texts.context, contexts[name], context_count = context, texts, context_count + 1
  return context
end

-- Half a handshake leaves nothing to go on with.
local Unfinished = {
  __close = function(guard)
    local _ <close> = guard.stream
  end,
}

---Closes the stream, unless it succeeds.
---@param stream evhost.Stream
---@param given evhost.TlsOptions
---@param is_server boolean
---@return evhost.Stream? stream
---@return string? message
---@return string? code
function tls.start(stream, given, is_server)
  local guard <close> = setmetatable({ stream = stream }, Unfinished)
  local started
  local context, message, code = tls.context(given, is_server)
  if context then
    started, message, code =
      openssl.start(stream, context, given.host and given.host:gsub("%.$", ""))
  end
  guard.stream = not started and stream or nil
  return started, message, code
end

---@param context userdata
---@param fn fun(stream: evhost.Stream, peer: string)
---@return fun(stream: evhost.Stream, peer: string) fn for a client that gets through the handshake
function tls.accepting(context, fn)
  return function(stream, peer)
    local in_time, started = ev.timeout(HANDSHAKE_TIMEOUT, openssl.start, stream, context)
    if in_time and started then
      fn(stream, peer)
    end
  end
end

return tls
