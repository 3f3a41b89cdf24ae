-- The file of a SQLite state: who has it open, and whether it is still the one at its path.
-- The locks that show this are on the file itself, far beyond its end, so none can be deleted.
local errors = require "evhost.storage.errors"
local statefile = require "evhost.statefile"

---@class evhost.storage.SqliteFile
---@field path string with no links in it
---@field size integer when it was opened
---@field had_log boolean
---@field private inode integer
---@field private handle evhost.FileHandle
---@field private changes? evhost.FileHandle
---@field private log? integer stands for the log and its index, once a host uses them
---@field private checked? integer the second in which `mark` and `header` were last read
---@field private mark? string
---@field private header? string
---@field private is_kept? boolean
local File = {}
File.__index = File

-- A live host locks one byte after HOSTS, by its id, and one after LOGS, by the log that it uses.
local LOGS, LOG_RANGE, HOSTS = 1 << 50, 1 << 50, 1 << 53

-- From SQLite's file formats.
local HEADER_SIZE, CHECKPOINT_LOCK = 100, 121

local OVERWRITTEN = "its file was overwritten while in use: stop all hosts, "
  .. "delete its -wal and -shm files, and put the copy there again"

---@param path string
---@return integer
local function inode_of(path)
  local facts = statefile.status(path)
  return facts and facts.inode or 0
end

---@param path string
---@return integer
local function identify_log(path)
  return (inode_of(path .. "-wal") * 1000003 + inode_of(path .. "-shm")) % LOG_RANGE
end

---@generic T
---@param result T?
---@param message? string
---@return T
local function check(result, message)
  return result or errors.raise("outage", "%s", message)
end

---@param path string
function File.create(path)
  check(statefile.create(path))
end

---@param target string
---@param create boolean
---@return evhost.storage.SqliteFile
function File.open(target, create)
  if create then
    File.create(target)
  end
  local facts = check(statefile.status(target))
  if facts.kind ~= "file" then
    errors.raise("refused", "it is not a regular file")
  elseif facts.size == 1 then -- which SQLite takes for an empty one
    errors.raise("refused", "file is not a database")
  end
  local path = statefile.real_path(target) or target
  local log, handle = identify_log(path), check(statefile.open(path))
  -- Two logs for one file would corrupt it.
  if handle:held(LOGS, log) or handle:held(LOGS + log + 1, LOG_RANGE - log - 1) then
    handle:close()
    errors.raise("busy", "its -wal or -shm file was removed, and a host has yet to notice")
  end
  local wal = statefile.status(path .. "-wal")
  local had_log = wal ~= nil and wal.size > 0
  local self = { path = path, size = facts.size, inode = facts.inode, handle = handle }
  self.had_log = had_log
  return setmetatable(self, File)
end

---Keeps it open beyond the scope of a `<close>` variable.
---@return evhost.storage.SqliteFile
function File:keep()
  self.is_kept = true
  return self
end

function File:__close()
  if not self.is_kept then
    self:close()
  end
end

---Shows which log this connection uses, so that nobody starts another while it is open.
function File:hold_log()
  self.log = identify_log(self.path)
  self.handle:share(LOGS + self.log)
end

---Without a watch, other processes' work is found by the slow poll.
function File:watch()
  self:hold_log()
  self.changes = statefile.watch(self.path .. "-wal")
end

---@return boolean
function File:is_in_place()
  return inode_of(self.path) == self.inode and (not self.log or self.log == identify_log(self.path))
end

---@param path string
---@param size integer
---@return string
local function read_start(path, size)
  local file <close> = io.open(path, "rb")
  return file and file:read(size) or ""
end

---What each checkpoint changes in the log's index: the salt, or the counts of copied frames.
---@param path string
---@return string? mark nil during a checkpoint
local function checkpoint_mark(path)
  local index <close> = statefile.open(path .. "-shm")
  local start = index and not index:held(CHECKPOINT_LOCK) and read_start(path .. "-shm", 132) or ""
  return #start == 132 and start:sub(33, 40) .. start:sub(97, 100) .. start:sub(129, 132) or nil
end

---Only a checkpoint may write the file. Anything else, such as `cp`, leaves a log that does not
---belong to it, and SQLite would go on to mix the two.
---@private
---@return boolean
function File:is_overwritten()
  local mark, header = checkpoint_mark(self.path), read_start(self.path, HEADER_SIZE)
  if not mark or header == "" or mark ~= checkpoint_mark(self.path) then
    return false
  end
  local has_changed = mark == self.mark and header ~= self.header
  self.mark, self.header = mark, header
  return has_changed
end

function File:check()
  if not self:is_in_place() then
    errors.raise("replaced", "its file was deleted or replaced")
  elseif self.changes and self.checked ~= os.time() then
    self.checked = os.time()
    if self:is_overwritten() then
      errors.raise("refused", OVERWRITTEN)
    end
  end
end

---Removes the log of a file that is no longer at the path.
function File:remove_stray_log()
  if self.log == identify_log(self.path) then
    os.remove(self.path .. "-wal")
    os.remove(self.path .. "-shm")
  end
end

---@return integer?
function File:getfd()
  return self.changes and self.changes:getfd()
end

function File:drain()
  if self.changes then
    self.changes:drain()
  end
end

---@param host integer
function File:enrol(host)
  self.handle:share(HOSTS + host)
end

---The kernel releases a lock when its process ends, and not while the process is merely stopped.
---@param host integer
---@return boolean
function File:has_host(host)
  return self.handle:held(HOSTS + host)
end

function File:close()
  self.handle:close()
  if self.changes then
    self.changes:close()
  end
end

return File
