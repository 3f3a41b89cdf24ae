---FNV-1a, stirred so that similar names land far apart. File names and jitter depend on it, so
---it must never change.
---@param text string
---@return integer hash not negative
return function(text)
  local hash = 0xcbf29ce484222325
  for i = 1, #text do
    hash = (hash ~ text:byte(i)) * 0x100000001b3
  end
  return ((hash ~ hash >> 32) * 0x9e3779b97f4a7c15) >> 1
end
