-- Server-sent events.
local fields = require "evhost.http.fields"
local httpd = require "evhost.httpd"
local json = require "evhost.json"
local options = require "evhost.options"

-- The second asks nginx to pass each event on at once.
local HEADERS = { ["Cache-Control"] = "no-cache", ["X-Accel-Buffering"] = "no" }

local Events = { __name = "events" }
Events.__index = Events

---@param name string
---@param value any
---@return string
local function line(name, value)
  if value == nil then
    return ""
  elseif type(value) ~= "string" and type(value) ~= "number" then
    error(("events:send: %s must be text, got %s"):format(name, type(value)), 3)
  elseif tostring(value):find "[\r\n\0]" then
    error(("events:send: %s has a line break or a NUL"):format(name), 3)
  end
  return ("%s: %s\n"):format(name, value)
end

---@param data string|number|table
---@param event? string
---@param id? string|integer
---@return true? done
---@return string? message
---@return string? code
function Events:send(data, event, id, ...)
  options.check_method("events:send", self, Events, ...)
  if type(data) == "table" then
    data = json.encode(data)
  elseif type(data) ~= "string" and type(data) ~= "number" then
    error("events:send: data must be text or a table, got " .. type(data), 2)
  end
  -- A browser takes CR, LF and both alike for the end of a line.
  local lines = tostring(data):gsub("\r\n?", "\n"):gsub("\n", "\ndata: ")
  return httpd.write(self.request, line("event", event), line("id", id), "data: ", lines, "\n\n")
end

function Events:close(...)
  options.check_method("events:close", self, Events, ...)
  httpd.end_stream(self.request)
end

---@param problem any
function Events:__close(problem)
  if problem == nil then
    self:close()
  end
end

---@param request evhost.IncomingRequest
---@param headers? table<string, any>
---@return evhost.Events
return function(request, headers)
  httpd.begin_stream(
    request,
    200,
    fields.with_defaults(headers, HEADERS),
    "text/event-stream",
    true
  )
  return setmetatable({ request = request }, Events)
end
