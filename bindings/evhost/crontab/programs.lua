-- Looks programs up, without running them.
local tail = require "evhost.tail"

local programs = {}

---@param name string
---@param search_path? string ours by default
---@return string? path
function programs.find(name, search_path)
  for folder in (search_path or os.getenv "PATH" or "/usr/bin:/bin"):gmatch "[^:]+" do
    local path = folder .. "/" .. name
    if tail.status(path) then
      return tail.resolve(folder) .. "/" .. name -- a link's name may tell the program what to be
    end
  end
  return nil
end

return programs
