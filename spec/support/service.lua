-- Starts services whose script can be rewritten, and looks at what they have printed.
local host = require "spec.support.host"
local shell = require "spec.support.shell"
local socket = require "socket"

local service = {}

-- `say` writes a line at once, so that those of several workers don't mix.
local PRELUDE = 'local ev = require "evhost"; local function say(...) '
  .. 'io.write(table.concat({ ... }, " ") .. "\\n"):flush() end; '

-- Code that makes a call once the host is sure to have said that it is ready.
function service.later(call)
  return ("ev.spawn(function() for _ = 1, 5 do ev.sleep(0.01) end %s end)"):format(call)
end

function service.rewrite(child, code)
  shell.write(child.script .. ".new", PRELUDE .. code)
  assert(os.rename(child.script .. ".new", child.script))
end

-- A child of spec.support.shell that runs in a new folder, `home`, with its state there.
-- Options are those of shell.start, and `through`: a command that starts the host.
function service.start(flags, code, options)
  options = options or {}
  local home = shell.folder()
  local script = shell.write(home .. "/script.lua", PRELUDE .. code)
  local argv = { table.unpack(options.through or {}) }
  argv[#argv + 1] = shell.capture("realpath " .. shell.quote(host.path)):match "[^\n]+"
  table.move(flags, 1, #flags, #argv + 1, argv)
  argv[#argv + 1] = script
  options.cwd, options.env = home, options.env or {}
  options.env.EVHOST_STATE = options.env.EVHOST_STATE or home .. "/state.db"
  local child = shell.start(argv, options)
  child.home, child.script = home, script
  return child
end

function service.matches(text, pattern)
  local found = {}
  for match in text:gmatch(pattern) do
    found[#found + 1] = match
  end
  return found
end

-- Waits until the pattern has been printed or logged that often, and returns every match.
function service.await(child, count, pattern)
  return shell.eventually(function()
    local found = service.matches(child:stdout() .. child:stderr(), pattern)
    return #found >= count and found
  end, ("%d of %q"):format(count, pattern))
end

-- Waits until the reload is over, and tells whether it was "reloaded" or "reload failed".
function service.reload(child)
  local pattern = " (reload[e ][df]%l*)[: ]"
  local before = #service.matches(child:stderr(), pattern)
  child:signal "HUP"
  return service.await(child, before + 1, pattern)[before + 1]
end

function service.stop(child)
  child:signal "TERM"
  return child:wait()
end

-- The status of each recorded run.
function service.statuses(child)
  local state = child.home .. "/state.db"
  local history =
    shell.run { host.path, "history", "-n", 1000, "--json", "--state", state, child.script }
  return service.matches(history.stdout, '"status":%s*"(%a+)"')
end

function service.connect(port)
  local client, problem = socket.connect("127.0.0.1", port)
  return client and client:settimeout(30) and client, problem
end

-- The first line that the server sends.
function service.greeting(port)
  local client = assert(service.connect(port))
  local line = assert(client:receive())
  client:close()
  return line
end

function service.await_refusal(port)
  shell.eventually(function()
    local client = service.connect(port)
    return not (client and client:close())
  end, "the port to close")
end

return service
