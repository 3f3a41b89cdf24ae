-- Reads the options that are sizes and durations.
local internal = require "evhost.internal"

local limits = {}

---@param defaults table<string, number> a name that begins with "max_" is bytes; any other, seconds
---@param types table<string, string> of the other options
---@return table<string, string> types of all, for evhost.options
function limits.types(defaults, types)
  for name in pairs(defaults) do
    types[name] = name:find "^max_" and "number" or "number|string"
  end
  return types
end

---Raises at the line that called the public function `what`.
---@param what string
---@param given table<string, any>
---@param defaults table<string, number>
---@return table<string, any>
function limits.read(what, given, defaults)
  local found = {}
  for name, default in pairs(defaults) do
    local value, problem = internal.duration(given[name] or default)
    local is_size = name:find "^max_"
    if is_size and not (value and value >= 0) then
      error(("%s: option '%s' must be a number of bytes"):format(what, name), 3)
    elseif not is_size and not (value and value > 0) then
      error(("%s: option '%s' %s"):format(what, name, problem or "must be above 0"), 3)
    end
    found[name] = value
  end
  return found
end

return limits
