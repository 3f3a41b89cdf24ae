-- What evhost.fs runs on its threads: the calls of evhost.disk, and two that are made of them.
local disk = require "evhost.disk"

local calls = setmetatable({}, { __index = disk })

---@param path string
---@return string[]? names
---@return string? reason
---@return string? code
function calls.list(path)
  local names, reason, code = disk.names(path)
  if not names then
    return nil, reason, code
  end
  table.sort(names)
  return names
end

---Links are not followed. An entry that has gone is false.
---@param paths string[]
---@return (evhost.FileInfo|false)[]? infos
---@return string? reason
---@return string? code
function calls.stat_each(paths)
  local infos = {}
  for index, path in ipairs(paths) do
    local info, reason, code = disk.stat(path, false)
    if not info and code ~= "ENOENT" then
      return nil, reason, code
    end
    infos[index] = info or false
  end
  return infos
end

return calls
