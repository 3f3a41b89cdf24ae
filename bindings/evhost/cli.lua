-- The command line of the host, except for a script with no options, which C starts by itself.
local ev = require "evhost"
local internal = require "evhost.internal"
local log = require "evhost.log"
local options = require "evhost.options"

local settings = internal.settings

local HELP = [[
Usage: evhost [OPTIONS] SCRIPT [ARG...]   run the script, then the loop
       evhost [OPTIONS] -e CODE           the same for a line of Lua
       evhost [OPTIONS] - [ARG...]        the same for standard input

Options:
  --grace DURATION   how long running jobs get at shutdown (default 20s)
  --log text|json    the format of the log on standard error
  --state WHERE      a file, postgres://... or memory
  --name NAME        the namespace of the jobs (default: the script's path)
  --version, --help

Example:
  evhost -e 'require("evhost").after("1s", print, "hello")'
]]

---Each option's reader takes its value, and returns what is wrong with it.
---@type table<string, fun(value: string): string?>
local READERS = {
  ["--grace"] = function(value)
    local seconds, problem = internal.duration(value)
    if seconds then
      settings.grace = seconds
      internal.set_grace(seconds)
    end
    return problem
  end,
  ["--log"] = function(value)
    settings.log = value
    return not pcall(log.set_format, value) and "must be text or json" or nil
  end,
  ["--state"] = function(value)
    settings.state = value
  end,
  ["--name"] = function(value)
    settings.name = value
  end,
  ["-e"] = function(value)
    settings.code = value
  end,
}

---@param message string
---@param exit_code integer
local function fail(message, exit_code)
  io.stderr:write("evhost: ", message, "\n", exit_code == 2 and "Try 'evhost --help'.\n" or "")
  os.exit(exit_code, true)
end

---Reads the options, and returns the position of the first word that is not one.
---@param words string[]
---@return integer
local function read_options(words)
  local at = 1
  while words[at] and words[at]:find("^%-.") and not settings.code do
    local name, value = words[at]:match("^(%-%-[^=]+)=(.*)$")
    name = name or words[at]
    at = at + 1
    if name == "--" then
      break
    elseif name == "--help" or name == "-h" or name == "--version" then
      io.stdout:write(name == "--version" and "evhost " .. ev.version .. "\n" or HELP)
      os.exit(0, true)
    elseif not READERS[name] then
      fail(("unknown option '%s' (%s)"):format(name, options.suggest(name, READERS)), 2)
    elseif not value then
      value, at = words[at], at + 1
    end
    local problem = not value and "needs a value" or READERS[name](value)
    if problem then
      fail(name .. " " .. problem, 2)
    end
  end
  return at
end

---@param words string[] the command line, from 0
---@param load_script fun(path: string?, words: string[], position: integer): function?, string?
return function(words, load_script)
  settings.words = words
  local at = read_options(words)
  local chunk, problem
  if settings.code then
    at = at - 1
    load_script(nil, words, at)
    chunk, problem = load(settings.code, "=(command line)")
  elseif words[at] then
    chunk, problem = load_script(words[at], words, at)
  else
    fail("no script was given", 2)
  end
  if not chunk then
    return fail(problem --[[@as string]], 1)
  end
  return chunk(table.unpack(words, at + 1))
end
