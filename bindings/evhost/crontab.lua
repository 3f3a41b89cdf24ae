-- ev.crontab: declares the entries of crontab files as jobs.
local account = require "evhost.account"
local definitions = require "evhost.crontab.definitions"
local dialects = require "evhost.crontab.dialects"
local ev = require "evhost"
local files = require "evhost.crontab.files"
local jobs = require "evhost.jobs"
local log = require "evhost.log"
local names = require "evhost.crontab.names"
local options = require "evhost.options"

local settings = require("evhost.internal").settings

local DEFAULTS = { overlap = "wait", catch_up = "none" }

-- All but the dialect are fields of every job.
local OPTIONS = {
  dialect = "string",
  tz = "string",
  timeout = "number|string",
  retry = "number|table",
  overlap = "string",
  catch_up = "string",
  jitter = "number|string",
  keep = "number",
  on_success = "function",
  on_failure = "function",
}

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

---@class (private) evhost.CrontabLoad
---@field given evhost.CrontabOptions
---@field found evhost.CrontabDefinition[]
---@field by_name table<string, evhost.CrontabDefinition> of those
---@field declared table<string, evhost.Job> the script's other jobs
---@field problems string[]
---@field warnings string[]

---@param load evhost.CrontabLoad
---@param definition evhost.CrontabDefinition
---@return string? problem
local function add_definition(load, definition)
  local job = with_options(with_options(definition.job, load.given), DEFAULTS)
  local namesake = load.by_name[job.name]
  if namesake and definition.is_named then
    return ("the name '%s' is taken by %s:%d"):format(job.name, namesake.path, namesake.line)
  elseif namesake then
    job.name = names.in_file(job.name, definition.path, load.by_name)
  end
  load.found[#load.found + 1], load.by_name[job.name] = definition, definition
  -- All but the name has been checked, and a generated one is valid.
  return (definition.is_named or load.declared[job.name]) and jobs.problem(job) or nil
end

---@param load evhost.CrontabLoad
---@param file evhost.CrontabFile
---@return string? unreadable
local function add_file(load, file)
  local is_root, runs_nothing = account.uid() == 0, ev.mode == "next"
  local text, unreadable = files.read(file, is_root and not runs_nothing)
  if not text then
    return unreadable
  end
  local found, problems, warnings =
    definitions.read(text, file, load.given, is_root or runs_nothing)
  for _, definition in ipairs(found) do
    local problem = add_definition(load, definition)
    problems[#problems + 1] = problem and { line = definition.line, message = problem }
  end
  table.sort(problems, function(a, b)
    return a.line < b.line
  end)
  for _, problem in ipairs(problems) do
    table.insert(load.problems, located(file.path, problem))
  end
  for _, warning in ipairs(warnings) do
    table.insert(load.warnings, located(file.path, warning))
  end
  return nil
end

---Under --watch. It comes before the path is read, so that no change is missed.
---@param path string
local function follow(path)
  if settings.watch_crontab and path ~= "-" then
    settings.watch_crontab(path)
  end
end

---@param load evhost.CrontabLoad
---@param paths string[]
---@return string? unreadable
local function add_paths(load, paths)
  local is_read = {} -- a file may be given both by itself and with its folder
  for _, path in ipairs(paths) do
    follow(path)
    local found, warnings = files.find(path, load.given.dialect)
    table.move(warnings, 1, #warnings, #load.warnings + 1, load.warnings)
    for _, file in ipairs(found) do
      follow(file.path) -- it may be a link to a file elsewhere
      local key = (file.id or file.path) .. " " .. (file.user or "")
      local unreadable = not is_read[key] and add_file(load, file)
      if unreadable then
        return unreadable
      end
      is_read[key] = true
    end
  end
  return nil
end

---Does the work of `ev.crontab`, on options that have been checked.
---@param paths string[]
---@param given evhost.CrontabOptions
---@param level integer of the error for a file that cannot be read
---@return evhost.CrontabDefinition[] entries
---@return table[] jobs
local function declare(paths, given, level)
  ---@type evhost.CrontabLoad
  local load =
    { given = given, found = {}, by_name = {}, declared = ev.jobs(), problems = {}, warnings = {} }
  local unreadable = add_paths(load, paths)
  if unreadable then
    error(unreadable, level)
  elseif load.problems[1] then
    error(table.concat(load.problems, "\n"), 0)
  end
  for _, warning in ipairs(load.warnings) do
    log.warn(warning)
  end
  if not load.found[1] then
    log.warn(table.concat(paths, ", ") .. ": the crontab has no entries")
  end

  local handles = {}
  for i, definition in ipairs(load.found) do
    handles[i] = ev.job(definition.job)
  end
  return load.found, handles
end

---Declares a job for each entry. If any line is bad it declares none, and raises with them all.
---@param path string a file or a folder
---@param given? evhost.CrontabOptions
---@param ... nil
---@return table[] jobs in the order of their lines
local function crontab(path, given, ...)
  if type(path) ~= "string" then
    error("ev.crontab: path must be a string, got " .. type(path), 2)
  end
  given = given or {}
  options.check("ev.crontab", given, OPTIONS)
  options.check_extra("ev.crontab", ...)
  if given.dialect and not dialects[given.dialect] then
    local hint = options.suggest(given.dialect, dialects)
    error(("ev.crontab: unknown dialect '%s' (%s)"):format(given.dialect, hint), 2)
  end
  local sample = { name = "ev.crontab options", cron = "@daily", run = error }
  local mistake = jobs.problem(with_options(sample, given))
  if mistake then
    error("ev.crontab: " .. mistake, 2)
  end
  local _, handles = declare({ path }, given, 3)
  return handles
end

return { crontab = crontab, declare = declare }
