-- Tables of headers, whose names are in any case.
local fields = {}

---A copy of the script's headers, with ours added where it has none of that name.
---@param given? table<string, any>
---@param ours table<string, any>
---@return table<string, any>
function fields.with_defaults(given, ours)
  if not given then
    return ours
  end
  local merged, has = {}, {}
  for name, value in pairs(given) do
    merged[name], has[tostring(name):lower()] = value, true
  end
  for name, value in pairs(ours) do
    if not has[name:lower()] then
      merged[name] = value
    end
  end
  return merged
end

---@param list? string a header's value, such as "keep-alive, Upgrade"
---@param word string in lower case
---@return boolean
function fields.lists(list, word)
  for item in (list or ""):gmatch "[^,%s]+" do
    if item:lower() == word then
      return true
    end
  end
  return false
end

return fields
