-- ev.crontab: declares the entries of a crontab file as jobs.
local account = require "evhost.account"
local definitions = require "evhost.crontab.definitions"
local ev = require "evhost"
local jobs = require "evhost.jobs"
local log = require "evhost.log"
local options = require "evhost.options"

local LARGEST_FILE = 64 << 20
local DIALECTS = { user = true, system = true, supercronic = true }

-- All but the dialect are fields of every job.
local OPTIONS = {
  dialect = "string",
  tz = "string",
  timeout = "number|string",
  retry = "number|table",
  overlap = "string",
  jitter = "number|string",
  keep = "number",
  on_success = "function",
  on_failure = "function",
}

---@param path string "-" for standard input
---@return string? text
---@return string? problem
local function read_file(path)
  ---@type file*?, string?
  local file, unopened = io.stdin, nil
  if path ~= "-" then
    file, unopened = io.open(path, "rb")
  end
  if not file then
    return nil, unopened
  end
  local _ <close> = file ~= io.stdin and file or nil
  local parts, size = {}, 0
  repeat
    local part, unread = file:read(1 << 16)
    size = size + #(part or "")
    if unread or size > LARGEST_FILE then
      return nil, ("%s: %s"):format(path, unread or "larger than 64 MiB")
    end
    parts[#parts + 1] = part
  until not part
  return table.concat(parts)
end

---@param path string
---@param remark evhost.CrontabRemark
---@return string
local function located(path, remark)
  return ("%s:%d: %s"):format(path, remark.line, remark.message)
end

---@param job table
---@param given evhost.CrontabOptions
---@return table job
local function with_options(job, given)
  for name, value in pairs(given) do
    job[name] = job[name] or name ~= "dialect" and value or nil
  end
  return job
end

---Gives each job the options, and adds to `problems` those that `ev.job` would refuse.
---@param found evhost.CrontabDefinition[]
---@param given evhost.CrontabOptions
---@param problems evhost.CrontabRemark[]
local function complete(found, given, problems)
  local taken = ev.jobs()
  for _, definition in ipairs(found) do
    local job = with_options(definition.job, given)
    -- All but the name has been checked, and a generated one is valid.
    local problem = (definition.is_named or taken[job.name]) and jobs.problem(job) or nil
    problems[#problems + 1] = problem and { line = definition.line, message = problem }
  end
  table.sort(problems, function(a, b)
    return a.line < b.line
  end)
end

---Does the work of `ev.crontab`, on options that have been checked.
---@param path string
---@param given evhost.CrontabOptions
---@param level integer of the error for a file that cannot be read
---@return evhost.CrontabDefinition[] entries
---@return table[] jobs
local function declare(path, given, level)
  local text, unreadable = read_file(path)
  if not text then
    error("cannot read crontab " .. unreadable, level)
  end

  local any_user = account.uid() == 0 or ev.mode == "next" -- which runs nothing
  local found, problems, warnings = definitions.read(text, given.dialect or "user", any_user)
  complete(found, given, problems)
  if problems[1] then
    local lines = {}
    for i, problem in ipairs(problems) do
      lines[i] = located(path, problem)
    end
    error(table.concat(lines, "\n"), 0)
  end
  for _, warning in ipairs(warnings) do
    log.warn(located(path, warning))
  end
  if not found[1] then
    log.warn(path .. ": the crontab has no entries")
  end

  local handles = {}
  for i, definition in ipairs(found) do
    handles[i] = ev.job(definition.job)
  end
  return found, handles
end

---Declares a job for each entry. If any line is bad it declares none, and raises with them all.
---@param path string
---@param given? evhost.CrontabOptions
---@return table[] jobs in the order of their lines
local function crontab(path, given)
  if type(path) ~= "string" then
    error("ev.crontab: path must be a string, got " .. type(path), 2)
  end
  given = given or {}
  options.check("ev.crontab", given, OPTIONS)
  local dialect = given.dialect or "user"
  if not DIALECTS[dialect] then
    local hint = options.suggest(dialect, DIALECTS)
    error(("ev.crontab: unknown dialect '%s' (%s)"):format(dialect, hint), 2)
  end
  local sample = { name = "ev.crontab options", cron = "@daily", run = error }
  local mistake = jobs.problem(with_options(sample, given))
  if mistake then
    error("ev.crontab: " .. mistake, 2)
  end
  local _, handles = declare(path, given, 3)
  return handles
end

return { crontab = crontab, declare = declare, DIALECTS = DIALECTS }
