-- For --watch: the supervisor's watchers, on the script and on each crontab that a worker has read.
local ev = require "evhost"
local files = require "evhost.crontab.files"

local watch = {}

---@type fun() the supervisor sets it
watch.on_change = nil

---@type table<string, { watcher: evhost.Handle, users: table<any, true> }>
local paths = {}

---@param user any whatever wants the path watched
---@param path string a file, or a folder of crontabs
---@return string? problem
function watch.add(user, path)
  if not paths[path] then
    local watcher, problem = ev.watch_path(path, function(changed)
      if changed == path or files.is_crontab_name(changed:match "[^/]*$") then
        watch.on_change()
      end
    end)
    if not watcher then
      return problem
    end
    paths[path] = { watcher = watcher, users = {} }
  end
  paths[path].users[user] = true
  return nil
end

---Stops watching what none of these wants.
---@param users any[]
function watch.keep_only(users)
  for path, watched in pairs(paths) do
    local kept = {}
    for _, user in ipairs(users) do
      kept[user] = watched.users[user]
    end
    watched.users = kept
    if not next(kept) then
      watched.watcher:cancel()
      paths[path] = nil
    end
  end
end

return watch
