-- The limits of what is stored with a run.
local sizes = {}

---Bytes of JSON in a payload, a result, a sent value or a step's result.
sizes.PAYLOAD = 1 << 20

sizes.STEPS = 10000

---The first Unix time after the year 9999.
sizes.END_OF_TIME = 253402300800

local NAME = 1024

sizes.NAME_RULE = ("1 to %d bytes of UTF-8, with no NUL"):format(NAME)

---Whether it can be a run's key, or the name of a step or a lock.
---@param text any
---@return boolean
function sizes.is_name(text)
  local fits = type(text) == "string" and #text > 0 and #text <= NAME
  return fits and utf8.len(text) ~= nil and not text:find("\0", 1, true)
end

return sizes
