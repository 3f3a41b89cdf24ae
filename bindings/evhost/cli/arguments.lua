-- Reads the command line. What the whole host must know goes into `settings`, the rest into the
-- request. Bad usage ends the process.
local exit = require "evhost.cli.exit"
local grammar = require "evhost.cli.grammar"
local source = require "evhost.cli.source"

local settings = require("evhost.internal").settings
local COMMANDS, OPTIONS, options_of = grammar.COMMANDS, grammar.OPTIONS, grammar.options_of

local arguments = {}

---@class evhost.cli.Request
---@field command? string nil to run the script as a service
---@field script? string a path, "-", or for `next` perhaps an expression
---@field script_words string[] from 0; those after `position` are the script's arguments
---@field position integer
---@field job? string
---@field operands string[] those after the script and the job
---@field count? integer
---@field json? boolean
---@field prometheus? boolean
---@field tz? string
---@field from? string
---@field [string] any the other options, by their fields in cli/grammar.lua

---@class (private) evhost.cli.Reader: evhost.cli.Request
---@field words string[]
---@field place integer of the next word
---@field used string[] the options so far
---@field help? boolean
---@field version? boolean

---@param reader evhost.cli.Reader
---@param message string
---@param ... any
---@return any never
local function refuse(reader, message, ...)
  return exit.usage(message:format(...), reader.command)
end

---@param reader evhost.cli.Reader
---@return string?
local function take_word(reader)
  reader.place = reader.place + 1
  return reader.words[reader.place - 1]
end

---@param reader evhost.cli.Reader
---@param word string
local function read_option(reader, word)
  local name, value = word:match "^(%-[^=]+)=(.*)"
  if word:find "^%-n%d" then
    name, value = "-n", word:sub(3)
  end
  name = name or word
  local option = OPTIONS[name]
  if not option then
    -- Before the command is known, any option may be meant.
    local known = reader.command and options_of(reader.command) or OPTIONS
    refuse(reader, "unknown option '%s' (%s)", name, require("evhost.options").suggest(name, known))
  elseif option.is_flag and value then
    refuse(reader, "%s takes no value", name)
  end
  ---@type any, string?
  local result, problem = option.is_flag or value or take_word(reader), "needs a value"
  if result and option.read then
    result, problem = option.read(result)
  end
  local into, key = option.setting and settings or reader, option.setting or option.field or ""
  if not result then
    refuse(reader, "%s %s", name, problem)
  elseif into[key] and key == "code" then
    refuse(reader, "%s can be given only once", name)
  end
  into[key] = result
  table.insert(reader.used, name)
end

---Reads options up to the next other word, and returns that: "--" too, and nil at the end.
---@param reader evhost.cli.Reader
---@return string?
local function read_options(reader)
  -- All that follows `evhost -e CODE` belongs to the code.
  while reader.command or not settings.code do
    local word = take_word(reader)
    local is_json = word and word:find "^%-%d" and (COMMANDS[reader.command] or {}).operands
    if not word or word == "--" or not word:find "^%-." or is_json then
      return word
    end
    read_option(reader, word)
  end
  return nil
end

---@param reader evhost.cli.Reader
---@param word string
local function refuse_command(reader, word)
  local hint = require("evhost.options").suggest(word, COMMANDS)
  refuse(reader, "'%s' is neither a command nor a file (%s)", word, hint)
end

---@param reader evhost.cli.Reader
---@param word? string the first that is no option
local function read_script(reader, word)
  reader.script = word
  if word == "--" then
    reader.script = take_word(reader)
  end
  reader.script_words, reader.position = reader.words, reader.place - 1
  if word and word:find "^[%w_]+$" and (settings.crontab or not source.exists(word)) then
    refuse_command(reader, word)
  end
end

---With --name, a command that executes nothing can do without the script.
---@param reader evhost.cli.Reader
---@param operands string[]
---@return boolean
local function has_script(reader, operands)
  local command = COMMANDS[reader.command]
  local count, first =
    #operands + math.max(#reader.words - reader.place + 1, 0),
    operands[1] or reader.words[reader.place]
  local most = (command.job and 1 or 0) + (command.operands or 0)
  if settings.crontab or settings.code or command.needs_no_script then
    return false
  elseif not settings.name or command.executes or not first or count > most then
    return true
  end
  return source.is_script(first) and not (reader.command == "rename" and count == 1)
end

---Options may stand anywhere. After "--" come the operands still missing, then the script's own.
---@param reader evhost.cli.Reader
local function read_operands(reader)
  local command, operands = COMMANDS[reader.command], {}
  local word = read_options(reader)
  while word and word ~= "--" do
    table.insert(operands, word)
    word = read_options(reader)
  end
  local function take()
    return table.remove(operands, 1) or take_word(reader)
  end
  reader.script = has_script(reader, operands) and take() or nil
  reader.job = command.job and take() or nil
  for i = 1, command.operands or 0 do
    reader.operands[i] = take()
  end
  reader.script_words = { [0] = reader.words[0], reader.script or settings.code }
  reader.position = 1
  table.move(reader.words, reader.place, #reader.words, 2, reader.script_words)
  local takes_arguments = command.executes and not settings.crontab
  local extra = operands[1] or not takes_arguments and reader.words[reader.place]
  if extra and not reader.help then
    local hint = reader.command == "next" and "; put an expression in quotes"
      or (reader.command == "enqueue" or reader.command == "send") and "; put JSON in quotes"
      or takes_arguments and "; the script's arguments go after --"
    refuse(reader, "unexpected argument '%s'%s", extra, hint or "")
  end
end

---@param pattern string
---@return boolean
local function any_crontab(pattern)
  for _, path in ipairs(settings.crontabs or {}) do
    if path:find(pattern) then
      return true
    end
  end
  return false
end

---Reloading takes a supervisor, and files that can be read again.
---@return boolean
local function reloads_like_supercronic()
  return settings.dialect == "supercronic"
    and not settings.command
    and not (any_crontab "^%-$" or any_crontab "^/dev/" or any_crontab "^/proc/")
end

---@param reader evhost.cli.Reader
local function check_options(reader)
  local allowed = options_of(reader.command)
  for _, name in ipairs(reader.used) do
    if not allowed[name] then
      refuse(reader, "%s is not an option of %s", name, reader.command or "a script that is run")
    elseif not settings.crontab and grammar.CRONTAB_OPTIONS:find(name, 1, true) then
      refuse(reader, "%s needs --crontab FILE", name)
    end
  end
  if reader.json and reader.prometheus then
    refuse(reader, "choose one of --json and --prometheus")
  elseif settings.tls_key and not settings.tls_certificate then
    refuse(reader, "--tls-key needs --tls-certificate")
  elseif settings.tls_certificate and not (reader.command or settings.dashboard) then
    refuse(reader, "--tls-certificate needs --dashboard ADDRESS")
  elseif settings.watch and not settings.script then
    refuse(reader, "--watch needs a file to watch")
  elseif settings.workers and (reader.script == "-" or any_crontab "^%-$") then
    refuse(reader, "workers cannot share a script on standard input; put it in a file")
  end
end

---A command that takes --id or --all takes it in place of the job.
---@param reader evhost.cli.Reader
---@return boolean
local function needs_job(reader)
  local command = COMMANDS[reader.command]
  if not (command and command.job) or reader.id or reader.all then
    return false
  end
  local options = options_of(reader.command)
  return command.job == "required" or options["--id"] or options["--all"] or false
end

---@param reader evhost.cli.Reader
local function check_operands(reader)
  local command = COMMANDS[reader.command] or {}
  local may_be_named = command.needs_no_script
    or reader.command and not command.executes and settings.name
  if settings.crontab and (reader.script or settings.code) then
    refuse(reader, "--crontab takes the place of a script; give only one of them")
  elseif not (reader.script or settings.crontab or settings.code or may_be_named) then
    refuse(
      reader,
      "no %s was given",
      reader.command == "next" and "expression or script" or "script"
    )
  elseif not reader.job and needs_job(reader) then
    local other = command.options:match "%-%-id" or command.options:match "%-%-all"
    local operand = not settings.crontab and reader.script
    if operand and not source.is_script(operand) then
      refuse(reader, "give the script before the job: evhost %s SCRIPT %s", reader.command, operand)
    end
    refuse(
      reader,
      "no job was given%s; `evhost %s` lists them",
      other and ", and no " .. other or "",
      command.executes and "next" or "status"
    )
  elseif reader.job and (reader.id or reader.all) then
    refuse(reader, "give only one of a job and %s", reader.id and "--id" or "--all")
  elseif not command.job and not reader.id and options_of(reader.command)["--id"] then
    refuse(reader, "say which run with --id N; `evhost queue` and `evhost history` list them")
  end
end

---@param words string[] the command line, from 0
---@return evhost.cli.Request
function arguments.read(words)
  ---@type evhost.cli.Reader
  local reader =
    { words = words, place = 1, used = {}, script_words = words, position = 0, operands = {} }
  if not words[1] then
    io.stderr:write("evhost: no script was given\n\n", require("evhost.cli.help").evhost)
    os.exit(2, true)
  end
  local word = read_options(reader)
  if word == "help" then
    reader.help, word = true, read_options(reader)
  end
  if COMMANDS[word] then
    reader.command = word
    read_operands(reader)
  else
    read_script(reader, word)
  end
  if reader.help or reader.version then
    local version = "evhost " .. require("evhost").version .. "\n"
    io.stdout:write(
      reader.help and require("evhost.cli.help")[reader.command or "evhost"] or version
    )
    os.exit(0, true)
  end
  local path = settings.crontab or reader.script
  settings.script, settings.command = path ~= "-" and path or nil, reader.command
  settings.workers = settings.workers or (settings.watch or reloads_like_supercronic()) and 1 or nil
  check_operands(reader)
  check_options(reader)
  return reader
end

return arguments
