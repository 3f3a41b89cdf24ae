-- Turns a crontab into what `ev.job` takes, with the users and folders of this machine.
local account = require "evhost.account"
local dialects = require "evhost.crontab.dialects"
local mail = require "evhost.crontab.mail"
local memo = require "evhost.crontab.memo"
local parser = require "evhost.crontab.parser"
local programs = require "evhost.crontab.programs"
local variables = require "evhost.crontab.variables"

local definitions = {}

local CRON_PATH = "/usr/bin:/bin"

---@param path string
---@return boolean
local function exists(path)
  local file <close>, _, code = io.open(path)
  local ENOENT, ENOTDIR = 2, 20
  return file ~= nil or code ~= ENOENT and code ~= ENOTDIR
end

---@param name string
---@return evhost.Account|false
local function find_account(name)
  return not (name:find("/", 1, true) or name:find("=", 1, true)) and account.find(name) or false
end

---@param word string
---@param search_path? string
---@return boolean
local function is_program(word, search_path)
  return programs.find(word, search_path) ~= nil
end

---Cron runs the jobs of a user who has no home, such as `nobody`, all the same.
---@param home? string
---@return string
local function usable(home)
  return home and home ~= "" and exists(home) and home or "/"
end

---@class (private) evhost.CrontabOwner
---@field name string
---@field home string
---@field folder string where its commands start
---@field is_other? boolean than the user that we are

---A container may run under a number that is no account.
---@return evhost.CrontabOwner
local function ourselves()
  local own, home = account.find(), os.getenv "HOME"
  home = home ~= "" and home or own and own.home or "/"
  local name = own and own.name or os.getenv "LOGNAME" or tostring(account.uid())
  return { name = name, home = home, folder = usable(home) }
end

---@param owner evhost.CrontabOwner
---@param set table<string, string> in the crontab
---@return table<string, string>
local function environment(owner, set)
  local env = { HOME = owner.home, USER = owner.name, SHELL = "/bin/sh" }
  env.PATH = owner.is_other and CRON_PATH or nil -- `user` inherits nothing
  for name, value in pairs(set) do
    env[name] = value
  end
  env.LOGNAME = owner.name
  return env
end

---@param entry evhost.CrontabEntry
---@param rules evhost.CrontabRules
---@param owner evhost.CrontabOwner
---@param env table<string, string>
---@return table
local function job_of(entry, rules, owner, env)
  local command = { env.SHELL, "-c", entry.command, stdin = entry.stdin, env = env }
  command.leave_running = true -- as cron does for `@reboot daemon &`
  command.user = owner.is_other and owner.name or nil
  if rules.starts_at_home then
    command.cwd = entry.env.HOME ~= "" and entry.env.HOME or owner.folder
  end
  return {
    name = entry.name,
    cron = entry.cron,
    command = command,
    tz = env.CRON_TZ ~= "" and env.CRON_TZ or nil,
    overlap = entry.overlap,
    catch_up = entry.catch_up,
    jitter = rules.is_vixie and entry.cron ~= "@reboot" and variables.delay(env.RANDOM_DELAY)
      or nil,
  }
end

---@param job table
---@param entry evhost.CrontabEntry
---@param given evhost.CrontabOptions
local function add_mail(job, entry, given)
  job.command.stderr = "stdout" -- one pipe keeps the lines in order
  job.on_failure = mail.hook(job.command, given.on_failure)
  if not entry.mails_only_failures then
    job.on_success = mail.hook(job.command, given.on_success)
  end
end

---@param accounts table<string, evhost.Account|false>
---@return table<string|false, evhost.CrontabOwner> by the user column
local function owners_of(accounts)
  return memo(function(name)
    local user = name and accounts[name]
    if not user or user.uid == account.uid() then
      return ourselves()
    end
    return { name = name, home = user.home, folder = usable(user.home), is_other = true }
  end)
end

---@class evhost.CrontabDefinition
---@field path string
---@field line integer
---@field is_named? boolean by a comment
---@field job table

---@param text string
---@param file evhost.CrontabFile
---@param given evhost.CrontabOptions
---@param any_user boolean whether commands may be those of other users
---@return evhost.CrontabDefinition[] definitions
---@return evhost.CrontabRemark[] problems
---@return evhost.CrontabRemark[] warnings
function definitions.read(text, file, given, any_user)
  ---@type table<string, any>
  local accounts = memo(find_account) -- finding one may ask a directory server
  local crontab = parser.parse(text, file.dialect, {
    is_program = is_program,
    is_user = function(word)
      return accounts[word] ~= false
    end,
  }, file.user)
  local rules, owners = dialects[file.dialect], owners_of(accounts)
  local environments = memo(function(owner)
    return memo(function(set)
      return environment(owner, set)
    end)
  end)

  local found, first_mailed = {}, nil
  for _, entry in ipairs(crontab.entries) do
    local owner = owners[entry.user or false]
    if owner.is_other and not any_user then
      local message = ("only root can run a command as '%s'"):format(entry.user)
      table.insert(crontab.problems, { line = entry.line, message = message })
    else
      local job = job_of(entry, rules, owner, environments[owner][entry.env])
      if rules.sends_mail and (entry.env.MAILTO or "") ~= "" then
        first_mailed = first_mailed or entry
        add_mail(job, entry, given)
      end
      found[#found + 1] =
        { path = file.path, line = entry.line, is_named = entry.is_named, job = job }
    end
  end
  if first_mailed and not mail.find_sendmail(first_mailed.env) then
    local message = "MAILTO can send no mail: " .. mail.NO_SENDMAIL
    table.insert(crontab.warnings, { line = first_mailed.line, message = message })
  end
  return found, crontab.problems, crontab.warnings
end

return definitions
