-- The replies that all routes share.
local json = require "evhost.json"

local reply = {}

local STATUSES = { missing = 404, invalid = 400, declined = 409 }

---The page runs its own scripts and styles, asks its own server, and can't make HTML from text.
reply.POLICY = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
  .. "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'; "
  .. "require-trusted-types-for 'script'"

---@param own? table<string, any>
---@return table<string, any> headers those, and the ones that every reply has
function reply.headers(own)
  local headers = {
    ["Content-Security-Policy"] = reply.POLICY,
    ["Cache-Control"] = "no-store",
    ["Cross-Origin-Resource-Policy"] = "same-origin",
    ["Referrer-Policy"] = "same-origin",
    ["X-Content-Type-Options"] = "nosniff",
    ["X-Frame-Options"] = "DENY",
  }
  for name, value in pairs(own or {}) do
    headers[name] = value
  end
  return headers
end

---@param text string JSON
---@param status? integer
---@return evhost.HttpReply
function reply.json(text, status)
  return { status = status, body = text, headers = { ["Content-Type"] = "application/json" } }
end

---@param status integer
---@param message string
---@param kind? string
---@return evhost.HttpReply
function reply.error(status, message, kind)
  local text = json.encode({ error = message, kind = kind }, { invalid_utf8 = "replace" })
  return reply.json(text, status)
end

---@param message? string
---@param kind? string as evhost.control gives them
---@return evhost.HttpReply
function reply.failure(message, kind)
  return reply.error(STATUSES[kind] or 503, tostring(message), kind)
end

return reply
