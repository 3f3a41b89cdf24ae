-- Reads the text of a crontab. What it must know of the machine, it asks `system`.
local choices = require "evhost.crontab.choices"
local dialects = require "evhost.crontab.dialects"
local memo = require "evhost.crontab.memo"
local names = require "evhost.crontab.names"
local percent = require "evhost.crontab.percent"
local quote = require "evhost.crontab.quote"
local schedule = require "evhost.schedule"
local times = require "evhost.crontab.times"
local variables = require "evhost.crontab.variables"

local parser = {}

---@class evhost.CrontabSystem
---@field is_user fun(word: string): boolean
---@field is_program fun(word: string, search_path: string?): boolean

---@class evhost.CrontabEntry
---@field line integer
---@field name string
---@field is_named? boolean by a comment
---@field times string as they were typed
---@field cron? string as `ev.job` takes it, whatever the dialect; nil for a date that never comes
---@field overlap? string
---@field catch_up? string
---@field mails_only_failures? boolean
---@field user? string
---@field command string
---@field stdin? string
---@field env table<string, string> the variables that apply to it; entries may share one table

---@class evhost.CrontabRemark
---@field line integer
---@field message string

---@class evhost.Crontab
---@field entries evhost.CrontabEntry[]
---@field problems evhost.CrontabRemark[]
---@field warnings evhost.CrontabRemark[]

---@class evhost.CrontabReader: evhost.Crontab
---@field dialect evhost.CrontabDialect
---@field rules evhost.CrontabRules
---@field system evhost.CrontabSystem
---@field user? string whose crontab it is
---@field line integer
---@field env table<string, string>
---@field env_in_use? boolean an entry holds `env`, so a change needs a copy
---@field copies integer of variables, so far
---@field is_field table<string, boolean> by word
---@field schedules table<string, evhost.CrontabTimes> by their text
---@field coming table what comments have said of the next entry
---@field named table<string, integer> the line that took each given name

local SPACE, HASH, DASH, BACKSLASH, BOM_START = (" #-\\\u{FEFF}"):byte(1, 5)
local NO_BREAK_SPACE = "\u{A0}" -- it comes with text copied from a web page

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

---@param reader evhost.CrontabReader
---@param message? string
local function warn(reader, message)
  reader.warnings[#reader.warnings + 1] = message and { line = reader.line, message = message }
end

---@param word string
---@return boolean
local function looks_like_field(word)
  return word:find "^[%d*?][%d*?,/-]*$" ~= nil or schedule.cron("* * * * " .. word) ~= nil
end

---The words of the schedule, with any that follow and are plainly no command.
---@param reader evhost.CrontabReader
---@param text string
---@return string fields
---@return string rest
local function split_schedule(reader, text)
  -- cronie keeps the runs of such a line out of syslog.
  if text:byte() == DASH and reader.rules.is_vixie then
    text = text:sub(2)
  end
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
  if reader.rules.has_user_column then
    -- In `mail -s Subject`, the user is missing.
    local flag_follows = rest:find "^%-[nqs]+%s" and not system.is_program(word, reader.env.PATH)
    if not ((command_follows or flag_follows) and system.is_user(word)) then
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
    if word == "root" then
      return nil, "'root' is a user, not a command; a user column needs dialect 'system'"
    end
    warn(reader, quote(word) .. " is taken for a command; a user column needs dialect 'system'")
  end
  return text
end

---The flags of cronie and OpenBSD. `-q` keeps a run out of syslog, which we don't write to.
---@param entry table
---@param text string
---@return string command
local function read_flags(entry, text)
  local at = 1
  while text:byte(at) == DASH do
    local flags, after = text:match("^%-([nqs]+)%s+()", at)
    if not flags then
      break
    end
    entry.mails_only_failures = entry.mails_only_failures or flags:find "n" and true
    entry.overlap, at = entry.overlap or flags:find "s" and "skip", after
  end
  return text:sub(at)
end

---@param reader evhost.CrontabReader
---@param entry table
---@param text string
---@return string? problem
local function read_vixie_command(reader, entry, text)
  entry.command, entry.stdin = percent.split(read_flags(entry, text))
  if entry.stdin and percent.cuts_short(entry.command) then
    return "an unescaped % ends the command at "
      .. quote(entry.command:sub(-20))
      .. "; write \\% for a percent sign, or use dialect 'busybox' or 'supercronic'"
  elseif entry.command:find("\\\\", 1, true) then
    warn(reader, "\\\\ reaches the shell as it is, as in cronie; Debian's cron would drop one")
  end
  return nil
end

---BusyBox knows no quotes: any `#` begins a comment.
---@param reader evhost.CrontabReader
---@param entry table
---@return string? problem
local function drop_comment(reader, entry)
  local command = entry.command:match "^([^#]*)#"
  if not command then
    return nil
  end
  local message = "in BusyBox a # ends the command, here at " .. quote(command:sub(-20))
  if percent.cuts_short(command) then
    return message
  end
  warn(reader, command:find "%S$" and message)
  entry.command = trim(command)
  return nil
end

---@param reader evhost.CrontabReader
---@param entry table
---@param text string
---@return string? problem
local function read_command(reader, entry, text)
  local command, problem = read_user(reader, entry, text)
  entry.command = command
  if command and reader.rules.is_vixie then
    problem = read_vixie_command(reader, entry, command)
  elseif command and reader.rules.has_trailing_comments and not entry.times:find "^@" then
    problem = drop_comment(reader, entry)
  end
  if problem then
    return problem
  elseif not entry.command:find "%S" then
    return "the schedule has no command after it"
  elseif entry.command:byte() == DASH then
    return "expected a command, got the option " .. quote((split_word(entry.command)))
  end
  return nil
end

---@param reader evhost.CrontabReader
---@param text string
---@return string? problem
local function read_entry(reader, text)
  local fields, rest = split_schedule(reader, text)
  local known, coming = reader.schedules[fields], reader.coming
  local entry = {
    line = reader.line,
    name = coming.name,
    times = known.typed,
    cron = known.cron,
    user = reader.user,
    env = reader.env,
  }
  if next(coming) then
    entry.overlap, entry.catch_up, reader.coming = coming.overlap, coming.catch_up, {}
  end
  reader.env_in_use = true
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

---A comment is never a bad line, as it may be prose that only looks like a setting.
---@param reader evhost.CrontabReader
---@param comment string
local function read_comment(reader, comment)
  local label, value = comment:match "^([%a_-]+)%s*:%s*(.+)"
  local key = label and label:lower():gsub("^catch%-?up$", "catch_up")
  if key == "name" then
    reader.coming.name = value
  elseif choices[key] and choices[key][value:lower()] then
    reader.coming[key] = value:lower()
  elseif choices[key] then
    local hint = require("evhost.options").suggest(value, choices[key])
    warn(
      reader,
      ("this comment is ignored: %s cannot be %s (%s)"):format(label, quote(value), hint)
    )
  elseif next(reader.coming) and not reader.schedules[split_schedule(reader, comment)].problem then
    reader.coming = {} -- its entry is commented out, and the next one must not inherit its history
  end
end

---@param reader evhost.CrontabReader
---@param text string trimmed, and not empty
---@return string? problem
local function read_line(reader, text)
  if text:byte() == HASH then
    return read_comment(reader, text:gsub(NO_BREAK_SPACE, " "):match "^[#%s]*(.*)")
  end
  local name, value = text:match "^([^%s=]+)%s*=%s*(.*)"
  if text:find("\0", 1, true) then
    return "the line holds a zero byte"
  elseif name then
    local problem, warning = variables.read(reader, name, value)
    warn(reader, warning)
    return problem
  elseif text:find "^export%s" then
    return "write NAME=value without 'export'"
  end
  return read_entry(reader, text)
end

---@param text string
---@param at integer
---@param joins_lines? boolean
---@return string line
---@return integer count of the file's lines that it is made of
---@return integer next
local function take_line(text, at, joins_lines)
  local stop, count = text:find("\n", at, true) or #text + 1, 1
  while joins_lines and stop <= #text and text:byte(stop - 1) == BACKSLASH do
    stop, count = text:find("\n", stop + 1, true) or #text + 1, count + 1
  end
  local line = text:sub(at, stop - 1)
  -- Files joined by `cat` can have a byte-order mark on any line.
  line = line:byte() == BOM_START and line:gsub("^\u{FEFF}", "") or line
  return trim(count > 1 and line:gsub("\\\n", "") or line), count, stop + 1
end

---@param reader evhost.CrontabReader
---@param text string
local function read_lines(reader, text)
  local at = 1
  while at <= #text do
    local line, count, after = take_line(text, at, reader.rules.joins_lines)
    local problem = line ~= "" and read_line(reader, line)
    if reader.copies > MOST_COPIES then
      problem, after = "too many variables are set between entries; set them at the top", #text + 1
    end
    if problem and line:find(NO_BREAK_SPACE, 1, true) then
      problem = problem .. " (the line has a no-break space, U+00A0; type a plain one)"
    end
    if problem then
      table.insert(reader.problems, { line = reader.line, message = problem })
    end
    reader.line, at = reader.line + count, after
  end
end

---Never raises: every line that cannot be used has one problem, and no entry.
---@param text string
---@param dialect evhost.CrontabDialect
---@param system evhost.CrontabSystem
---@param user? string whose crontab it is, if not our own
---@return evhost.Crontab
function parser.parse(text, dialect, system, user)
  local entries, problems, warnings = {}, {}, {}
  if text:find "^\xFF\xFE" or text:find "^\xFE\xFF" or text:find "^.\0.\0" then
    problems[1], text = { line = 1, message = "the file is UTF-16; save it as UTF-8" }, ""
  end
  if text:find("\r", 1, true) then
    text = text:gsub("\r\r?\n", "\n"):gsub("\r", "\n")
  end
  read_lines({
    entries = entries,
    problems = problems,
    warnings = warnings,
    dialect = dialect,
    rules = dialects[dialect],
    system = system,
    user = user,
    line = 1,
    env = {},
    coming = {},
    named = {},
    copies = 0,
    is_field = memo(looks_like_field),
    schedules = memo(function(fields)
      return times.read(fields, dialect, "")
    end),
  }, text)
  names.assign(entries)
  for _, entry in ipairs(entries) do
    if entry.times:find("~", 1, true) then
      entry.cron = times.read(entry.times, dialect, entry.name).cron
    end
  end
  return { entries = entries, problems = problems, warnings = warnings }
end

return parser
