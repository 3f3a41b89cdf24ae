-- Runs scripts in processes of their own. Each has `ev`, and its first line is line 1.
local shell = require "spec.support.shell"

local host = { path = os.getenv("EVHOST") or "build/evhost" }

local PRELUDE = 'local ev = require "evhost"; io.stdout:setvbuf("line"); '

function host.script(code)
  return shell.write(shell.folder() .. "/script.lua", PRELUDE .. code)
end

-- Options are those of shell.start, and: flags (before the script), args (after it), plain (run
-- under lua5.4 in place of the host).
function host.start(code, options)
  options = options or {}
  local argv = { options.plain and "lua5.4" or host.path, table.unpack(options.flags or {}) }
  argv[#argv + 1] = host.script(code)
  table.move(options.args or {}, 1, #(options.args or {}), #argv + 1, argv)
  return shell.start(argv, options)
end

function host.run(code, options)
  return host.start(code, options):wait()
end

-- The standard output of a script that must succeed.
function host.output(code, options)
  local result = host.run(code, options)
  if result.code ~= 0 then
    error(("exit status %d\n%s%s"):format(result.code, result.stdout, result.stderr), 2)
  end
  return result.stdout
end

return host
