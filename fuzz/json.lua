-- What must hold for any bytes. Lua's own utf8.len and tonumber are the references.
local json = require "evhost.json"

local REPLACE = { invalid_utf8 = "replace" }

local function same(a, b)
  if type(a) ~= "table" or type(b) ~= "table" then
    return a == b and math.type(a) == math.type(b)
  end
  for key, value in pairs(a) do
    if not same(value, b[key]) then
      return false
    end
  end
  return getmetatable(a) == getmetatable(b)
end

local function check_as_document(text, options)
  local is_json, value = pcall(json.decode, text, options)
  if not is_json then
    return assert(value:find "^json%.decode: line %d+, column %d+: [ -~]+$", value)
  end
  assert(options or utf8.len(text), "bad UTF-8 was accepted")
  assert(not tonumber(text) or same(tonumber(text), value), "the number differs from Lua's")
  local again = json.decode(json.encode(value, { indent = #text % 2 }))
  assert(same(value, again) and same(again, value), "a round trip changed the value")
end

local function check_as_string(text)
  local is_valid = utf8.len(text) ~= nil
  assert(pcall(json.encode, text) == is_valid, "UTF-8 was misjudged")
  local repaired = json.decode(json.encode(text, REPLACE))
  assert(utf8.len(repaired) and (repaired == text) == is_valid, "the repair is wrong")
  if not text:find "\0" then
    assert(json.decode(json.encode({ [text] = true }, REPLACE))[repaired], "the key was changed")
  end
end

return function(text)
  check_as_document(text)
  check_as_document(text, REPLACE)
  check_as_string(text)
  local number = #text >= 8 and string.unpack("d", text) or 0.0
  if math.abs(number) < math.huge then
    assert(same(tonumber(json.encode(number)), number), "a float was changed")
  end
end
