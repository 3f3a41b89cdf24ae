---@meta

---@class evhost
local ev = {}

---Calls `fn` once a change to the file, or to an entry of the folder, has settled. It watches the
---path, which need not exist yet, and so survives renames, deletion and changed links.
---@param path string
---@param fn fun(changed_path: string)
---@return evhost.Handle? watcher
---@return string? message
---@return string? code
function ev.watch_path(path, fn) end

---@class evhost.FollowOptions
---@field from? string a cursor, "start" (the default) or "end"
---@field wait? boolean false ends the loop where it would wait for more
---@field limit? number bytes in a line; 16 MiB by default

---Each call gives the next line, without its end, and the cursor that resumes after it.
---@class evhost.Follower
---@overload fun(): string, string
local Follower = {}

---Closes its files, and ends the loop over it. `<close>` does the same.
function Follower:close() end

---Iterates over the whole lines of a growing file, across rotation and truncation.
---@param path string need not exist yet
---@param options? evhost.FollowOptions
---@return evhost.Follower
function ev.follow(path, options) end
