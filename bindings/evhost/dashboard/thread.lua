-- The dashboard's work on a thread: a call of evhost.control, and its answer as JSON.
local control = require "evhost.control"
local json = require "evhost.json"

local thread = {}

local VALUES = { payload = true, result = true, value = true }
local OBJECTS = { counts = true, bad = true }
local LENIENT = { invalid_utf8 = "replace" }

---Marks the empty lists, and turns stored JSON into values unless it is wanted as text.
---@param answer table
---@param as_text boolean
local function shape(answer, as_text)
  for key, item in pairs(answer) do
    if type(item) == "table" then
      answer[key] = next(item) == nil and not OBJECTS[key] and json.array() or item
      shape(item, as_text)
    end
  end
  for key in pairs(as_text and {} or VALUES) do
    if type(answer[key]) == "string" then
      local is_whole, value = pcall(json.decode, answer[key])
      if is_whole then
        answer[key] = value
      else
        answer[key .. "_start"], answer[key] = answer[key], nil
      end
    end
  end
end

---@param location evhost.storage.Location
---@param name string
---@param request table
---@param form evhost.dashboard.Form
---@return table|string|nil answer
---@return string? message
---@return string? kind
function thread.call(location, name, request, form)
  local answer, message, kind = control.call(location, name, request)
  if not answer or form == "table" then
    return answer, message, kind
  end
  shape(answer, form == "json with texts")
  return json.encode(answer, LENIENT)
end

return thread
