-- Runs what the command line names: a script, a line of Lua, standard input or a crontab.
local ev = require "evhost"
local exit = require "evhost.cli.exit"

local settings = require("evhost.internal").settings

local source = {}

local MOST_CANDIDATES, LONGEST_HINT = 1000, 400

---Sets `arg` around the word at `at`, and compiles the script if there is one.
---@alias evhost.cli.Loader fun(path?: string, words: string[], at: integer): function?, any

---@param path string
---@return boolean
function source.exists(path)
  local ENOENT, ENAMETOOLONG = 2, 36
  local file <close>, _, code = io.open(path)
  return file ~= nil or code ~= ENOENT and code ~= ENAMETOOLONG
end

---Tells a script, even a missing one, from a cron expression or a job's name.
---@param word string
---@return boolean
function source.is_script(word)
  local is_path = word:find "%.lua$" or word:find "^[%a./~_][^ ]*/"
  return word == "-" or is_path ~= nil or source.exists(word)
end

---The entries of --crontab, once they are declared.
---@type evhost.CrontabDefinition[]
source.entries = {}

local function declare_crontab()
  local declare = require("evhost.crontab").declare
  local given =
    { dialect = settings.dialect, overlap = settings.overlap, catch_up = settings.catch_up }
  local declared, entries = pcall(declare, settings.crontabs, given, 0)
  source.entries = declared and entries or exit.failure(tostring(entries))
end

---Ends the process because the script does not compile. The host's own way to start one does too.
---@param path string
---@param problem string
---@return any never
function source.refuse(path, problem)
  local may_be_crontab = path:find "cron" and not path:find "%.lua$"
  return exit.failure(problem .. (may_be_crontab and " (a crontab needs --crontab)" or ""))
end

---@param request evhost.cli.Request
---@param load_script evhost.cli.Loader
function source.run(request, load_script)
  if settings.crontab then
    return declare_crontab()
  end
  local words, position = request.script_words, request.position
  local chunk, problem = load_script(request.script, words, position)
  if settings.code then
    chunk, problem = load(settings.code, "=(command line)")
  end
  if not chunk then
    return source.refuse(request.script or "", problem)
  end
  return chunk(table.unpack(words, position + 1))
end

---Calls `on_loop` if the top level is still waiting after a while, as a script's main loop does.
---@param on_loop function
---@return evhost.Timer
function source.watch_top_level(on_loop)
  local patience = require("evhost.service.readiness").TOP_LEVEL_PATIENCE
  return require "evhost.service.background"(ev.after, patience, on_loop)
end

---Runs the top level up to its end or its main loop, and then `report`, which ends the process.
---@param load function
---@param report fun(problem: string?)
function source.inspect(load, report)
  local _ <close> = source.watch_top_level(function()
    exit.complain "the top level is still waiting, and is taken for the script's main loop"
    report()
  end)
  local loaded, problem = pcall(load)
  report(not (loaded or ev.cancelled(problem)) and tostring(problem) or nil)
end

---The job of that name, among those that the script has declared.
---@param name string
---@return evhost.Job
function source.job(name)
  local jobs = ev.jobs()
  if jobs[name] then
    return jobs[name]
  elseif not next(jobs) then
    return exit.usage(("no job named '%s' (none is declared)"):format(name), ev.mode)
  end
  -- Comparing with every name would take long where there are very many.
  local candidates, count = {}, 0
  for other in pairs(jobs) do
    if count < MOST_CANDIDATES or other:sub(1, -3) == name:sub(1, -3) then
      candidates[other], count = true, count + 1
    end
  end
  local hint = require("evhost.options").suggest(name, candidates)
  hint = #hint <= LONGEST_HINT and hint or "`evhost next` lists them"
  return exit.usage(("no job named '%s' (%s)"):format(name, hint), ev.mode)
end

return source
