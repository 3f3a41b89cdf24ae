-- Runs what the command line names: a script, a line of Lua, standard input or a crontab.
local ev = require "evhost"
local exit = require "evhost.commands.exit"

local settings = require("evhost.internal").settings

local source = {}

---Sets `arg` around the word at `position`, and compiles the script if there is one.
---@alias evhost.commands.Loader fun(path: string?, words: string[], position: integer): function?, string?

---@param path string
---@return boolean
function source.exists(path)
  local ENOENT = 2
  local file <close>, _, code = io.open(path)
  return file ~= nil or code ~= ENOENT
end

local function declare_crontab()
  local declared, problems = pcall(ev.crontab, settings.crontab, { dialect = settings.dialect })
  if not declared then
    for problem in tostring(problems):gmatch "[^\n]+" do
      exit.complain(problem)
    end
    os.exit(1, true)
  end
end

---@param request evhost.commands.Request
---@param load_script evhost.commands.Loader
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
    return exit.failure((tostring(problem):gsub("\n%s*", " ")))
  end
  return chunk(table.unpack(words, position + 1))
end

return source
