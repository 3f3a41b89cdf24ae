-- Files and folders, on threads of their own, so that neither a slow disk holds the loop nor a
-- stuck ev.offload holds these.
local Pool = require "evhost.offload.pool"
local ev = require "evhost"
local internal = require "evhost.internal"
local options = require "evhost.options"
local wire = require "evhost.process.wire"

local fs = {}

local THREADS = 8
local READ_LIMIT = 256 << 20
local WALK_BATCH = 256

local pool = Pool.new(THREADS)

-- Changes to one path happen in order, so a write that was given up cannot undo a later one.
local locks = setmetatable({}, { __mode = "v" }) ---@type table<string, evhost.Semaphore>

---@param what string
---@param path any
local function check_path(what, path)
  if type(path) ~= "string" then
    error(("%s: path must be a string, got %s"):format(what, type(path)), 3)
  elseif path:find("\0", 1, true) then
    error(what .. ": path has a zero byte", 3)
  end
end

---@param subject string begins the message of a failure
---@param request string
---@param changed? string a path
---@return any result
---@return string? message
---@return string? code
local function run(subject, request, changed)
  local lock = changed and (locks[changed] or ev.semaphore(1))
  if changed then
    locks[changed] = lock
  end
  local answer, problem = pool:run(request, lock)
  if not answer then
    return nil, ("%s: %s"):format(subject, problem), "EAGAIN"
  end
  local has_returned, result, reason, code = wire.unpack(answer)
  if not has_returned then
    error(result, 0)
  elseif result == nil then
    return nil, ("%s: %s"):format(subject, reason), code
  end
  return result
end

---@param name string
---@param ... any
---@return string
local function request(name, ...)
  return Pool.request("evhost.fs.thread", name, ...)
end

---@param path string
---@return string[]? names
---@return string? message
---@return string? code
function fs.list(path, ...)
  check_path("fs.list", path)
  options.check_extra("fs.list", ...)
  return run("list " .. path, request("list", path))
end

---@param path string
---@param given? { follow: boolean? }
---@return evhost.FileInfo? info
---@return string? message
---@return string? code
function fs.stat(path, given, ...)
  given = given or {}
  check_path("fs.stat", path)
  options.check("fs.stat", given, { follow = "boolean" })
  options.check_extra("fs.stat", ...)
  return run("stat " .. path, request("stat", path, given.follow ~= false))
end

---@param path string
---@param given? { limit: number? }
---@return string? text
---@return string? message
---@return string? code
function fs.read(path, given, ...)
  given = given or {}
  check_path("fs.read", path)
  options.check("fs.read", given, { limit = "number" })
  options.check_extra("fs.read", ...)
  local limit = given.limit or READ_LIMIT
  if limit < 0 or limit ~= limit then
    error("fs.read: option 'limit' must be a number of bytes", 2)
  end
  local text, message, code = run("read " .. path, request("read", path, limit))
  if code == "EFBIG" then
    return nil, ("read %s: it is over the limit of %.0f bytes"):format(path, limit), "EMSGSIZE"
  elseif not text then
    return nil, message, code
  end
  return text
end

---@param path string
---@param text string
---@param given? { mode: string? }
---@return true? done
---@return string? message
---@return string? code
function fs.write(path, text, given, ...)
  given = given or {}
  check_path("fs.write", path)
  if type(text) ~= "string" then
    error("fs.write: text must be a string, got " .. type(text), 2)
  end
  options.check("fs.write", given, { mode = "string" })
  options.check_extra("fs.write", ...)
  if given.mode and not given.mode:find "^[0-7][0-7][0-7][0-7]?$" then
    error("fs.write: option 'mode' must be octal digits, such as \"600\"", 2)
  end
  local mode = given.mode and tonumber(given.mode, 8)
  if internal.check_mode "fs.write" then
    return true
  end
  return run("write " .. path, request("write", path, text, mode), path)
end

---@param path string
---@return true? done
---@return string? message
---@return string? code
function fs.mkdir(path, ...)
  check_path("fs.mkdir", path)
  options.check_extra("fs.mkdir", ...)
  if internal.check_mode "fs.mkdir" then
    return true
  end
  return run("mkdir " .. path, request("mkdir", path), path)
end

---@param from string
---@param to string
---@return true? done
---@return string? message
---@return string? code
function fs.rename(from, to, ...)
  check_path("fs.rename", from)
  check_path("fs.rename", to)
  options.check_extra("fs.rename", ...)
  if internal.check_mode "fs.rename" then
    return true
  end
  return run(("rename %s to %s"):format(from, to), request("rename", from, to), to)
end

---@param path string
---@param given? { recursive: boolean? }
---@return true? done
---@return string? message
---@return string? code
function fs.remove(path, given, ...)
  given = given or {}
  check_path("fs.remove", path)
  options.check("fs.remove", given, { recursive = "boolean" })
  options.check_extra("fs.remove", ...)
  if internal.check_mode "fs.remove" then
    return true
  end
  -- With a slash after it, a link would be followed.
  local bare = path:match "^.*[^/]" or ""
  if bare == "" or bare == "." or bare == ".." or bare:find "/%.%.?$" then
    return nil, ("remove %s: the path must end in a name"):format(path), "EINVAL"
  end
  return run("remove " .. path, request("remove", bare, given.recursive), path)
end

---A folder that a walk is in. Its entries are looked at a batch at a time.
---@class evhost.fs.Level
---@field path string
---@field prefix string
---@field names? string[]
---@field taken integer
---@field infos (evhost.FileInfo|false)[] of the batch

---@param path string
---@return evhost.fs.Level
local function level_for(path)
  local prefix = path:sub(-1) == "/" and path or path .. "/"
  return { path = path, prefix = prefix, taken = 0, infos = {} }
end

---Makes the level's next entry ready, if it has one.
---@param level evhost.fs.Level
---@return boolean? has_entry
---@return string? message
---@return string? code
local function prepare(level)
  local subject, message, code = "walk " .. level.path, nil, nil
  if not level.names then
    level.names, message, code = run(subject, request("list", level.path))
  end
  local names, taken = level.names, level.taken
  if not names or taken == #names then
    return nil, message, code
  end
  if taken % WALK_BATCH == 0 then
    local paths = {}
    for index = 1, math.min(WALK_BATCH, #names - taken) do
      paths[index] = level.prefix .. names[taken + index]
    end
    level.infos, message, code = run(subject, request("stat_each", paths))
  end
  return level.infos ~= nil, message, code
end

---@param root string
---@return fun(): string?, evhost.FileInfo?
function fs.walk(root, ...)
  check_path("fs.walk", root)
  options.check_extra("fs.walk", ...)
  local levels = { level_for(root) }
  return function()
    while levels[1] do
      local level = levels[#levels]
      local has_entry, message, code = prepare(level)
      if has_entry then
        local info = level.infos[level.taken % WALK_BATCH + 1]
        level.taken = level.taken + 1
        local path = level.prefix .. level.names[level.taken]
        if info then
          levels[#levels + 1] = info.type == "directory" and level_for(path) or nil
          return path, info
        end
      else
        table.remove(levels)
        -- A folder that has gone since it was listed is no failure, but a missing root is.
        if message and not (code == "ENOENT" and levels[1]) then
          error(message, 2)
        end
      end
    end
  end
end

return fs
