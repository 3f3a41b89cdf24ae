-- Finds and reads the crontabs that a path stands for, and refuses those that root must not trust.
local account = require "evhost.account"
local tail = require "evhost.tail"

local files = {}

local LARGEST_FILE = 64 << 20

-- What editors and package managers leave behind, which nobody expects to run.
local LEFTOVERS =
  { "^[.#]", "~$", "%.rpm%l+$", "%.dpkg%-%l+$", "%.ucf%-%l+$", "%.bak$", "%.disabled$" }

---@class evhost.CrontabFile
---@field path string "-" for standard input
---@field dialect evhost.CrontabDialect
---@field user? string whose commands it holds, in a spool folder
---@field id? string the same for every path that leads to it

---Debian's rule.
---@param name string of a file in a folder
---@return boolean
function files.is_crontab_name(name)
  return name:find "^[A-Za-z0-9_-]+$" ~= nil
end

---@param name string
---@return boolean
local function is_leftover(name)
  for _, pattern in ipairs(LEFTOVERS) do
    if name:find(pattern) then
      return true
    end
  end
  return false
end

---In a spool folder, each file is named after the user that its commands run as.
---@param path string
---@param name string
---@param dialect evhost.CrontabDialect
---@return string?
local function spool_user(path, name, dialect)
  local user = (dialect == "busybox" or dialect == "user") and account.find(name)
  local is_spooled = user
    and (
      dialect == "busybox"
      or account.owner(path) == user.uid
      or (tail.resolve(path) or ""):find("/spool/cron/", 1, true)
    )
  return is_spooled and name or nil
end

---@param folder string
---@param names string[]
---@param dialect evhost.CrontabDialect
---@return evhost.CrontabFile[] files
---@return string[] warnings
local function find_in_folder(folder, names, dialect)
  local found, warnings = {}, {}
  table.sort(names)
  for _, name in ipairs(names) do
    local path = folder:gsub("/$", "") .. "/" .. name
    local status = not is_leftover(name) and tail.status(path)
    local user = status and spool_user(path, name, dialect) or nil
    if status and not user and not files.is_crontab_name(name) then
      table.insert(warnings, path .. " is ignored: a name may have only letters, digits, _ and -")
    elseif status and not user and dialect == "busybox" then
      table.insert(warnings, path .. " is ignored: there is no user of that name")
    elseif status then
      table.insert(found, { path = path, dialect = dialect, user = user, id = status.id })
    end
  end
  return found, warnings
end

---@param path string a file, a folder or "-"
---@param dialect? evhost.CrontabDialect
---@return evhost.CrontabFile[] files
---@return string[] warnings
function files.find(path, dialect)
  local names = path ~= "-" and tail.list(path, "")
  if names then
    local is_system = ("/" .. path):find "/cron%.d/*$"
    return find_in_folder(path, names, dialect or is_system and "system" or "user")
  end
  local status = path ~= "-" and tail.status(path) or nil
  dialect = dialect or path == "/etc/crontab" and "system" or "user"
  return { { path = path, dialect = dialect, id = status and status.id } }, {}
end

---Whoever can change such a file could run anything as its users.
---@param file evhost.CrontabFile
---@param opened file*
---@return string? problem
local function distrust(file, opened)
  local user = file.user and account.find(file.user)
  local function is_trusted(uid)
    return uid == 0 or user and uid == user.uid
  end
  local owner, is_shared = account.owner(opened)
  if not is_trusted(owner) then
    return "root does not own it (chown root, or give it on standard input)"
  elseif is_shared then
    return "its group or others can write to it (chmod go-w)"
  end
  return not is_trusted(account.owner(file.path)) and "root does not own the link to it" or nil
end

---@param opened file*
---@return string? text
---@return string? problem
local function read_all(opened)
  local parts, size = {}, 0
  repeat
    local part, unread = opened:read(1 << 16)
    size = size + #(part or "")
    if unread or size > LARGEST_FILE then
      return nil, unread or "larger than 64 MiB"
    end
    parts[#parts + 1] = part
  until not part
  return table.concat(parts)
end

---@param file evhost.CrontabFile
---@param is_for_root boolean
---@return string? text
---@return string? problem
function files.read(file, is_for_root)
  ---@type file*?, string?
  local opened, unopened = io.stdin, nil
  if file.path ~= "-" then
    opened, unopened = io.open(file.path, "rb")
  end
  if not opened then
    return nil, "cannot read crontab " .. unopened
  end
  local own <close> = opened ~= io.stdin and opened or nil
  local is_guarded = is_for_root and (file.dialect == "system" or file.user)
  local danger = own and is_guarded and distrust(file, own)
  if danger then
    return nil, ("will not run crontab %s as root: %s"):format(file.path, danger)
  end
  local text, problem = read_all(opened)
  return text, problem and ("cannot read crontab %s: %s"):format(file.path, problem)
end

return files
