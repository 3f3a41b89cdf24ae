-- Runs the command line as a user would, in a scratch folder with a state folder of its own.
local host = require "spec.support.host"
local json = require "evhost.json"
local shell = require "spec.support.shell"

local commands = {}

function commands.has(text, part)
  require("luassert").matches(part, text, 1, true)
end

function commands.column(list, field)
  local values = {}
  for i, item in ipairs(list) do
    values[i] = item[field]
  end
  return values
end

local Project = {}
Project.__index = Project

-- `code` becomes jobs.lua, and has `ev`. `flags` go before each command's other words.
function commands.project(code, flags)
  local folder = shell.folder()
  local env = { XDG_STATE_HOME = folder .. "/state", TZ = "UTC", NO_COLOR = "", TERM = "xterm" }
  env.EVHOST_REGISTRY = folder
  local self = setmetatable({ folder = folder, env = env, flags = flags or {} }, Project)
  self:write("jobs.lua", 'local ev = require "evhost"; ' .. (code or ""))
  return self
end

function Project:write(name, text)
  return shell.write(self.folder .. "/" .. name, text)
end

function Project:read(name)
  return shell.read(self.folder .. "/" .. name)
end

function Project:has_state()
  local folder <close> = io.open(self.folder .. "/state")
  return folder ~= nil
end

-- `line` is split at its spaces, and the further words are kept whole.
function Project:start(line, ...)
  local argv = { host.path, table.unpack(self.flags) }
  for word in line:gmatch "%S+" do
    argv[#argv + 1] = word
  end
  table.move({ ... }, 1, select("#", ...), #argv + 1, argv)
  return shell.start(argv, { cwd = self.folder, env = self.env })
end

function Project:run(...)
  return self:start(...):wait()
end

-- The standard output and the log of a command that must end with `code`.
function Project:expect(code, ...)
  local result = self:run(...)
  if result.code ~= code then
    error(
      ("exit status %d, not %d\n%s%s"):format(result.code, code, result.stdout, result.stderr),
      2
    )
  end
  return result.stdout, result.stderr
end

-- What a command prints with --json.
function Project:objects(line, ...)
  local objects = {}
  for text in self:run(line .. " --json", ...).stdout:gmatch "[^\n]+" do
    objects[#objects + 1] = assert(json.decode(text))
  end
  return objects
end

-- Runs shell code, which finds the host in $EVHOST.
function Project:shell(code)
  return shell.run({ "sh", "-c", code }, { cwd = self.folder, env = self.env })
end

return commands
