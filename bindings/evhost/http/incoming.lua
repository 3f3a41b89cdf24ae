-- The methods of the request that a handler gets.
local httpd = require "evhost.httpd"
local json = require "evhost.json"
local options = require "evhost.options"
local refusal = require "evhost.http.refusal"

local Request = httpd.request_methods

local MOST_FIELDS = 10000

-- What getmetatable gives for a request.
local METATABLE = "request" ---@type any

---@param request evhost.IncomingRequest
---@return string
local function read_body(request)
  local body, status, problem = httpd.read_body(request)
  if status then
    refusal.raise(status, problem or "")
  end
  return body or error("the body must be read before the handler returns", 3)
end

---@return string
function Request:body(...)
  options.check_method("request:body", self, METATABLE, ...)
  return (read_body(self))
end

---@return any
function Request:json(...)
  options.check_method("request:json", self, METATABLE, ...)
  local ok, value = pcall(json.decode, read_body(self))
  if not ok then
    refusal.raise(400, "the body is not JSON: " .. tostring(value):gsub("^.-json%.decode: ", ""))
  end
  return value
end

---@return table<string, any>
function Request:form(...)
  options.check_method("request:form", self, METATABLE, ...)
  local content_type = self.headers["content-type"] or "application/x-www-form-urlencoded"
  local kind = content_type:match("^[^;%s]*"):lower()
  local fields
  if kind == "multipart/form-data" then
    fields = require "evhost.http.multipart"(read_body(self), content_type, MOST_FIELDS)
  elseif kind == "application/x-www-form-urlencoded" then
    fields = httpd.decode_form(read_body(self), MOST_FIELDS)
  else
    refusal.raise(415, "the body must be a form")
  end
  if not fields then
    refusal.raise(413, ("the form has over %d fields"):format(MOST_FIELDS))
  end
  return fields --[[@as table]]
end

---@param given? {headers?: table}
---@return evhost.Events
function Request:events(given, ...)
  options.check_method("request:events", self, METATABLE, ...)
  if given ~= nil then
    options.check("request:events", given, { headers = "table" })
  end
  return require "evhost.http.events"(self, given and given.headers)
end

---@param given? evhost.AcceptOptions
---@return evhost.WebSocket
function Request:websocket(given, ...)
  options.check_method("request:websocket", self, METATABLE, ...)
  return require "evhost.http.websocket.accept"(self, given)
end
