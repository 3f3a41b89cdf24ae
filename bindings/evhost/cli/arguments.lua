-- Reads the command line. What the whole host must know goes into `settings`, the rest into the
-- request. Bad usage ends the process.
local exit = require "evhost.cli.exit"
local internal = require "evhost.internal"
local source = require "evhost.cli.source"

local settings = internal.settings

local arguments = {}

---@class evhost.cli.Request
---@field command? string nil to run the script as a service
---@field script? string a path, "-", or for `next` perhaps an expression
---@field script_words string[] from 0; those after `position` are the script's arguments
---@field position integer
---@field job? string
---@field count? integer
---@field json? boolean
---@field prometheus? boolean
---@field tz? string
---@field from? string

local MOST_WORKERS = 1024

local HOST_OPTIONS = "-e --workers --watch"
local CRONTAB_OPTIONS = "--dialect --overlap --catch-up"
local SHARED_OPTIONS = CRONTAB_OPTIONS .. " --crontab --state --name --host --grace --log --help"

---@type table<string, { options: string, job?: "required"|"optional", executes?: boolean }>
local COMMANDS = {
  check = { options = "-e", executes = true },
  next = { options = "-e -n --tz --from --json", job = "optional", executes = true },
  run = { options = "-e", job = "required", executes = true },
  status = { options = "--json --prometheus", job = "optional" },
  history = { options = "-n --json", job = "optional" },
  logs = { options = "-n --json", job = "required" },
  pause = { options = "", job = "required" },
  resume = { options = "", job = "required" },
}

---@param value string
---@param most integer
---@return integer? number
---@return string? problem
local function whole_number(value, most)
  local number = value:find "^%d+$" and math.tointeger(tonumber(value))
  if not number or number < 1 or number > most then
    return nil, ("must be a whole number from 1 to %d, got '%s'"):format(most, value)
  end
  return number
end

---@param value string
---@return number? seconds
---@return string? problem
local function read_grace(value)
  local seconds, problem = internal.duration(value)
  if seconds then
    internal.set_grace(seconds)
  end
  return seconds, problem
end

---@param value string
---@return string? format
---@return string problem
local function read_log(value)
  return pcall(require("evhost.log").set_format, value) and value or nil, "must be text or json"
end

---@param module string has the choices, and is loaded only when the option is used
---@param field? string
---@return fun(value: string): string?, string?
local function one_of(module, field)
  return function(value)
    local choices = field and require(module)[field] or require(module)
    if choices[value] then
      return value
    end
    local hint = require("evhost.options").suggest(value, choices)
    return nil, ("cannot be '%s' (%s)"):format(value, hint)
  end
end

---@param path string
---@return string first which names the service
local function read_crontab(path)
  settings.crontabs = settings.crontabs or {}
  table.insert(settings.crontabs, path)
  return settings.crontabs[1]
end

---@param value string
---@return string? name
---@return string problem
local function read_host(value)
  local is_usable = value ~= "" and utf8.len(value) and not value:find "%c"
  return is_usable and value or nil, "must be a name in UTF-8, with no control characters"
end

---@class evhost.cli.Option
---@field setting? string its field in `settings`
---@field field? string its field in the request
---@field is_flag? boolean
---@field read? fun(value: string): any, string?

---@type table<string, evhost.cli.Option>
local OPTIONS = {
  ["-e"] = { setting = "code" },
  ["--crontab"] = { setting = "crontab", read = read_crontab },
  ["--dialect"] = { setting = "dialect", read = one_of("evhost.crontab.dialects") },
  ["--overlap"] = { setting = "overlap", read = one_of("evhost.crontab.choices", "overlap") },
  ["--catch-up"] = { setting = "catch_up", read = one_of("evhost.crontab.choices", "catch_up") },
  ["--grace"] = { setting = "grace", read = read_grace },
  ["--host"] = { setting = "host", read = read_host },
  ["--log"] = { setting = "log", read = read_log },
  ["--name"] = { setting = "name" },
  ["--state"] = { setting = "state" },
  ["--watch"] = { setting = "watch", is_flag = true },
  ["--workers"] = {
    setting = "workers",
    read = function(value)
      return whole_number(value, MOST_WORKERS)
    end,
  },
  ["-n"] = {
    field = "count",
    read = function(value)
      if value == "all" then
        return math.maxinteger
      end
      return whole_number(value, 1000000000)
    end,
  },
  ["--from"] = { field = "from" },
  ["--json"] = { field = "json", is_flag = true },
  ["--prometheus"] = { field = "prometheus", is_flag = true },
  ["--tz"] = { field = "tz" },
  ["--help"] = { field = "help", is_flag = true },
  ["-h"] = { field = "help", is_flag = true },
  ["--version"] = { field = "version", is_flag = true },
  ["-v"] = { field = "version", is_flag = true },
}

---@class (private) evhost.cli.Reader: evhost.cli.Request
---@field words string[]
---@field at integer the next word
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
  reader.at = reader.at + 1
  return reader.words[reader.at - 1]
end

---@param command? string
---@return table<string, true>
local function options_of(command)
  local names, own = {}, command and COMMANDS[command].options or HOST_OPTIONS
  for name in (SHARED_OPTIONS .. " " .. own):gmatch "%S+" do
    names[name] = true
  end
  return names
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
    if not word or word == "--" or not word:find "^%-." then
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
  reader.script_words, reader.position = reader.words, reader.at - 1
  if word and word:find "^[%w_]+$" and (settings.crontab or not source.exists(word)) then
    refuse_command(reader, word)
  end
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
  reader.script = not (settings.crontab or settings.code) and take() or nil
  reader.job = command.job and take() or nil
  local is_named = settings.name and command.job and not command.executes
  if is_named and reader.script and not (reader.job or source.is_script(reader.script)) then
    reader.script, reader.job = nil, reader.script
  end
  reader.script_words = { [0] = reader.words[0], reader.script or settings.code }
  reader.position = 1
  table.move(reader.words, reader.at, #reader.words, 2, reader.script_words)
  local takes_arguments = command.executes and not settings.crontab
  local extra = operands[1] or not takes_arguments and reader.words[reader.at]
  if extra and not reader.help then
    local hint = reader.command == "next" and "; put an expression in quotes"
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
    elseif not settings.crontab and CRONTAB_OPTIONS:find(name, 1, true) then
      refuse(reader, "%s needs --crontab FILE", name)
    end
  end
  if reader.json and reader.prometheus then
    refuse(reader, "choose one of --json and --prometheus")
  elseif settings.watch and not settings.script then
    refuse(reader, "--watch needs a file to watch")
  elseif settings.workers and (reader.script == "-" or any_crontab "^%-$") then
    refuse(reader, "workers cannot share a script on standard input; put it in a file")
  end
end

---@param reader evhost.cli.Reader
local function check_operands(reader)
  local command = COMMANDS[reader.command] or {}
  local may_be_named = reader.command and not command.executes and settings.name
  if settings.crontab and (reader.script or settings.code) then
    refuse(reader, "--crontab takes the place of a script; give only one of them")
  elseif not (reader.script or settings.crontab or settings.code or may_be_named) then
    refuse(
      reader,
      "no %s was given",
      reader.command == "next" and "expression or script" or "script"
    )
  elseif command.job == "required" and not reader.job then
    local operand = not settings.crontab and reader.script
    if operand and not source.is_script(operand) then
      refuse(reader, "give the script before the job: evhost %s SCRIPT %s", reader.command, operand)
    end
    refuse(
      reader,
      "no job was given; `evhost %s` lists them",
      command.executes and "next" or "status"
    )
  end
end

---@param words string[] the command line, from 0
---@return evhost.cli.Request
function arguments.read(words)
  ---@type evhost.cli.Reader
  local reader = { words = words, at = 1, used = {}, script_words = words, position = 0 }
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
