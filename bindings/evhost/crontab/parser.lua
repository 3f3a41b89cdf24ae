-- Reads the text of a crontab. What it must know of the machine, it asks `system`.
local memo = require "evhost.crontab.memo"
local names = require "evhost.crontab.names"
local percent = require "evhost.crontab.percent"
local schedule = require "evhost.schedule"

local parser = {}

---@alias evhost.CrontabDialect "user"|"system"|"supercronic"

---@class evhost.CrontabSystem
---@field is_user fun(word: string): boolean
---@field is_program fun(word: string, search_path: string?): boolean

---@class evhost.CrontabEntry
---@field line integer
---@field name string
---@field is_named? boolean by a comment
---@field cron string in the order of `ev.job`, whatever the dialect
---@field user? string
---@field command string
---@field stdin? string
---@field env table<string, string> the variables set above it; entries may share one table

---@class evhost.CrontabRemark
---@field line integer
---@field message string

---@class evhost.Crontab
---@field entries evhost.CrontabEntry[]
---@field problems evhost.CrontabRemark[]
---@field warnings evhost.CrontabRemark[]

---@class (private) evhost.CrontabReader: evhost.Crontab
---@field dialect evhost.CrontabDialect
---@field system evhost.CrontabSystem
---@field line integer
---@field env table<string, string>
---@field env_in_use? boolean an entry holds `env`, so a change needs a copy
---@field copies integer of variables, so far
---@field is_field table<string, boolean> by word
---@field schedules table<string, { expression: string?, problem: string? }> by their text
---@field name? string for the next entry
---@field named table<string, integer> the line that took each given name

local FIELDS = 5
local SPACE, HASH, BOM_START = (" #\u{FEFF}"):byte(1, 3)

-- Entries between which a variable is set each need a copy of all the variables.
local MOST_COPIES = 1000000

---@param text string
---@return string
local function trim(text)
  local first, last = text:byte(1) or 0, text:byte(-1) or 0
  if first > SPACE and last > SPACE then
    return text
  end
  return text:match("^.*%S", text:find "%S" or #text + 1) or ""
end

---@param text string
---@return string word
---@return string rest
local function split_word(text)
  local word, rest = text:match "^(%S*)%s*()"
  return word, text:sub(rest)
end

---Quotes the start of the user's text, with nothing in it that a terminal would obey.
---@param text string
---@return string
local function quote(text)
  local shown = text:sub(1, 60):gsub("[^ -~]", function(byte)
    return ("\\x%02x"):format(byte:byte())
  end)
  return ("'%s%s'"):format(shown, #text > 60 and "..." or "")
end

---@param word string
---@return boolean
local function looks_like_field(word)
  return word:find "^[%d*?][%d*?,/-]*$" ~= nil or schedule.cron("* * * * " .. word) ~= nil
end

---The words of the schedule, with any that follow and are plainly no command.
---@param reader evhost.CrontabReader
---@param text string
---@return string times
---@return string rest
local function split_schedule(reader, text)
  if text:find "^@" then
    return split_word(text)
  end
  local at = text:match "^%S*%s*%S*%s*%S*%s*%S*%s*%S*%s*()"
  for _ = 1, 2 do
    local word, after = text:match("^(%S+)%s*()", at)
    if not (word and reader.is_field[word]) then
      break
    end
    at = after
  end
  return text:sub(1, at - 1), text:sub(at)
end

---@param times string
---@param dialect evhost.CrontabDialect
---@return string? expression
---@return string? problem
local function read_schedule(times, dialect)
  local fields = {}
  for field in times:gmatch "%S+" do
    fields[#fields + 1] = field
  end
  if (fields[1] or ""):lower() == "@reboot" then
    return "@reboot"
  elseif #fields < FIELDS and not times:find "^@" then
    return nil, "expected five time fields and a command, or NAME=value"
  elseif #fields > FIELDS then
    local year = table.remove(fields)
    if dialect ~= "supercronic" then
      local problem = "%s looks like a further time field; seconds and years need dialect %s"
      return nil, problem:format(quote(year), "'supercronic'")
    elseif year ~= "*" and year ~= "?" then
      local problem = "bad year field %s: only * is supported (seconds need seven fields)"
      return nil, problem:format(quote(year))
    end
  end
  local expression = table.concat(fields, " ")
  local _, problem = schedule.cron(expression)
  return not problem and expression or nil, problem
end

---Takes the user column off `text` where the dialect has one, and spots it where it has none.
---@param reader evhost.CrontabReader
---@param entry table
---@param text string
---@return string? command
---@return string? problem
local function read_user(reader, entry, text)
  local word, rest = split_word(text)
  local system = reader.system
  local command_follows = rest:find "^[^-<>|&;#]"
  if reader.dialect == "system" then
    if not (command_follows and system.is_user(word)) then
      local problem = "expected an existing user and then a command, got %s"
      return nil, problem:format(quote(text))
    end
    entry.user = word
    return rest
  elseif
    command_follows
    and system.is_user(word)
    and not system.is_program(word, reader.env.PATH)
  then
    return nil, quote(word) .. " is a user, not a command; a user column needs dialect 'system'"
  end
  return text
end

---@param reader evhost.CrontabReader
---@param entry table
---@param text string
---@return string? problem
local function read_command(reader, entry, text)
  local command, problem = read_user(reader, entry, text)
  if not command then
    return problem
  end
  if reader.dialect ~= "supercronic" then
    command, entry.stdin = percent.split(command)
    if entry.stdin and percent.cuts_short(command) then
      return "an unescaped % ends the command at "
        .. quote(command:sub(-20))
        .. "; write \\% for a percent sign, or use dialect 'supercronic'"
    end
  end
  entry.command = command
  if not command:find "%S" then
    return "the schedule has no command after it"
  elseif command:find "^%-" then
    return "expected a command, got the option " .. quote((split_word(command)))
  end
  return nil
end

---@param reader evhost.CrontabReader
---@param text string
---@return string? problem
local function read_entry(reader, text)
  local times, rest = split_schedule(reader, text)
  local known = reader.schedules[times]
  local entry =
    { line = reader.line, name = reader.name, env = reader.env, cron = known.expression }
  reader.name, reader.env_in_use = nil, true
  local problem = known.problem or read_command(reader, entry, rest)
  if problem then
    return problem
  elseif reader.named[entry.name] then
    return ("the name %s is taken by line %d"):format(quote(entry.name), reader.named[entry.name])
  elseif entry.name then
    reader.named[entry.name], entry.is_named = reader.line, true
  end
  table.insert(reader.entries, entry)
  return nil
end

---@param reader evhost.CrontabReader
---@param message string
local function warn(reader, message)
  table.insert(reader.warnings, { line = reader.line, message = message })
end

---@param text string
---@return string? text nil if it opens a quote and does not end by closing it
local function unquote(text)
  if text:find "^['\"]" then
    return (select(2, text:match "^(.)(.*)%1$"))
  end
  return text
end

---@param name string
---@param value string
---@return string? problem
local function check_variable(name, value)
  if name == "CRON_TZ" and value ~= "" then
    return (select(2, schedule.zone(value)))
  elseif name == "TZ" and value:find "%s" then
    return "a zone cannot share a line with a schedule; set CRON_TZ on a line of its own"
  elseif name == "SHELL" and value == "" then
    return "SHELL is empty"
  end
  return nil
end

---@param reader evhost.CrontabReader
---@param quoted_name string
---@param quoted_value string
---@return string? problem
local function read_variable(reader, quoted_name, quoted_value)
  local name, value = unquote(quoted_name), unquote(quoted_value)
  if not name or name == "" or name:find "[^!-~]" then
    return "bad variable name " .. quote(quoted_name)
  elseif not value then
    return ("the value of %s opens a quote, so it must end with that quote"):format(quote(name))
  end
  local problem = check_variable(name, value)
  if problem then
    return problem
  end

  if name == "MAILTO" and not reader.env.MAILTO then
    warn(reader, "MAILTO sends no mail; output goes to the log and to each job's history")
  elseif reader.dialect == "supercronic" and reader.env_in_use then
    warn(reader, quote(name) .. " applies to later lines only; move it up to apply it to all")
  end
  if reader.env_in_use then
    local copy = {}
    for key, earlier in pairs(reader.env) do
      copy[key], reader.copies = earlier, reader.copies + 1
    end
    reader.env, reader.env_in_use = copy, false
  end
  reader.env[name] = value
  return nil
end

---@param reader evhost.CrontabReader
---@param comment string
local function read_comment(reader, comment)
  local name = comment:match "^[Nn][Aa][Mm][Ee]%s*:%s*(.+)"
  if name then
    reader.name = name
  elseif reader.name and read_schedule(split_schedule(reader, comment), "supercronic") then
    reader.name = nil -- its entry is commented out, and the next one must not inherit its history
  end
end

---@param reader evhost.CrontabReader
---@param text string trimmed, and not empty
---@return string? problem
local function read_line(reader, text)
  if text:byte() == HASH then
    return read_comment(reader, text:match "^[#%s]*(.*)")
  end
  local name, value = text:match "^([^%s=]+)%s*=%s*(.*)"
  if text:find("\0", 1, true) then
    return "the line holds a zero byte"
  elseif name then
    return read_variable(reader, name, value)
  elseif text:find "^export%s" then
    return "write NAME=value without 'export'"
  end
  return read_entry(reader, text)
end

---Never raises: every line that cannot be used has one problem, and no entry.
---@param text string
---@param dialect evhost.CrontabDialect
---@param system evhost.CrontabSystem
---@return evhost.Crontab
function parser.parse(text, dialect, system)
  local entries, problems, warnings = {}, {}, {}
  ---@type evhost.CrontabReader
  local reader = {
    entries = entries,
    problems = problems,
    warnings = warnings,
    dialect = dialect,
    system = system,
    line = 0,
    env = {},
    named = {},
    copies = 0,
    is_field = memo(looks_like_field),
    schedules = memo(function(times)
      local expression, problem = read_schedule(times, dialect)
      return { expression = expression, problem = problem }
    end),
  }
  if text:find "^\xFF\xFE" or text:find "^\xFE\xFF" or text:find "^.\0.\0" then
    problems[1], text = { line = 1, message = "the file is UTF-16; save it as UTF-8" }, ""
  end
  if text:find("\r", 1, true) then
    text = text:gsub("\r\r?\n", "\n"):gsub("\r", "\n")
  end
  local at = 1
  while at <= #text do
    local stop = text:find("\n", at, true) or #text + 1
    local line = text:sub(at, stop - 1)
    reader.line, at = reader.line + 1, stop + 1
    -- Files joined by `cat` can have a byte-order mark on any line.
    line = trim(line:byte() == BOM_START and line:gsub("^\u{FEFF}", "") or line)
    local problem = line ~= "" and read_line(reader, line)
    if reader.copies > MOST_COPIES then
      problem, at = "too many variables are set between entries; set them at the top", #text + 1
    end
    if problem then
      problems[#problems + 1] = { line = reader.line, message = problem }
    end
  end
  names.assign(entries)
  return { entries = entries, problems = problems, warnings = warnings }
end

return parser
