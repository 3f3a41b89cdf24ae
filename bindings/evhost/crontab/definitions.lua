-- Turns a crontab into what `ev.job` takes, with the users and folders of this machine.
local account = require "evhost.account"
local memo = require "evhost.crontab.memo"
local parser = require "evhost.crontab.parser"

local definitions = {}

---@param path string
---@return boolean
local function exists(path)
  local file <close>, _, code = io.open(path)
  local ENOENT, ENOTDIR = 2, 20
  return file ~= nil or code ~= ENOENT and code ~= ENOTDIR
end

---@param name string
---@return { uid: integer, home: string }|false
local function find_account(name)
  return not (name:find("/", 1, true) or name:find("=", 1, true)) and account.find(name) or false
end

---@param word string
---@param search_path? string
---@return boolean
local function is_program(word, search_path)
  for folder in (search_path or os.getenv "PATH" or "/usr/bin:/bin"):gmatch "[^:]+" do
    local file <close> = io.open(folder .. "/" .. word)
    if file then
      return true
    end
  end
  return false
end

---Cron runs the jobs of a user who has no home, such as `nobody`, all the same.
---@param home? string
---@return string
local function usable(home)
  return home and home ~= "" and exists(home) and home or "/"
end

---@param entry evhost.CrontabEntry
---@param cwd? string where commands start unless the crontab says
---@return table
local function command_of(entry, cwd)
  local command = { entry.env.SHELL or "/bin/sh", "-c", entry.command, stdin = entry.stdin }
  command.env, command.leave_running = entry.env, true -- as cron does for `@reboot daemon &`
  command.cwd = cwd and entry.env.HOME ~= "" and entry.env.HOME or cwd
  return command
end

---@param entry evhost.CrontabEntry
---@param home string
---@return table
local function command_as_other_user(entry, home)
  local command = command_of(entry, usable(home))
  command.user = entry.user
  -- Where the host's state is can include a password.
  command.env = { HOME = home, LOGNAME = entry.user, USER = entry.user, EVHOST_STATE = false }
  for name, value in pairs(entry.env) do
    command.env[name] = value
  end
  return command
end

---@class evhost.CrontabDefinition
---@field line integer
---@field is_named? boolean by a comment
---@field job table

---@param text string
---@param dialect evhost.CrontabDialect
---@param any_user boolean whether commands may be those of other users
---@return evhost.CrontabDefinition[] definitions
---@return evhost.CrontabRemark[] problems
---@return evhost.CrontabRemark[] warnings
function definitions.read(text, dialect, any_user)
  ---@type table<string, any>
  local accounts = memo(find_account) -- finding one may ask a directory server
  local crontab = parser.parse(text, dialect, {
    is_program = is_program,
    is_user = function(word)
      return accounts[word] ~= false
    end,
  })
  local home = usable(os.getenv "HOME" or (account.find() or {}).home)

  local found = {}
  for _, entry in ipairs(crontab.entries) do
    local job = { name = entry.name, cron = entry.cron, catch_up = "none" }
    job.tz = entry.env.CRON_TZ ~= "" and entry.env.CRON_TZ or nil
    local user = entry.user and accounts[entry.user]
    if not user or user.uid == account.uid() then
      job.command = command_of(entry, dialect ~= "supercronic" and home or nil)
    elseif any_user then
      job.command = command_as_other_user(entry, user.home)
    else
      local message = ("only root can run a command as '%s'"):format(entry.user)
      table.insert(crontab.problems, { line = entry.line, message = message })
    end
    found[#found + 1] = job.command and { line = entry.line, is_named = entry.is_named, job = job }
  end
  return found, crontab.problems, crontab.warnings
end

return definitions
