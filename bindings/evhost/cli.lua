-- The command line of the host, except for a script with no options, which C starts by itself.
local arguments = require "evhost.cli.arguments"
local grammar = require "evhost.cli.grammar"
local source = require "evhost.cli.source"

local settings = require("evhost.internal").settings

---@param words string[] the command line, from 0
---@param load_script evhost.cli.Loader
return function(words, load_script)
  if words[1] == "--complete" then
    return require "evhost.cli.complete"(table.move(words, 2, #words, 1, {}))
  end
  settings.words = words
  local request = arguments.read(words)
  ---Loads and runs the script or the crontab, in this process.
  local function load()
    require("evhost.dashboard").prepare()
    return source.run(request, load_script)
  end
  if request.command then
    local module = grammar.COMMANDS[request.command].module or request.command
    return require("evhost.cli." .. module)(request, load)
  elseif settings.workers or os.getenv "NOTIFY_SOCKET" then
    return require("evhost.service").start(load)
  end
  return load()
end
