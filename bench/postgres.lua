-- A PostgreSQL server of the benchmark's own, on loopback, with default durability.
local harness = require "bench.harness"

local postgres = {}
local folder, url

-- The server refuses to run as root.
local function tool(command)
  local bin = harness.shell("ls -d /usr/lib/postgresql/*/bin | sort -V | tail -n 1"):match "[^\n]+"
  local user = harness.shell "id -u" == "0\n" and "runuser -u postgres -- " or ""
  return harness.shell(("cd / && %senv PATH=%s:/usr/bin:/bin %s"):format(user, bin, command))
end

local function free_port()
  local server <close> = harness.start(harness.program "server" .. " echo")
  return server:await("port").port
end

--- Starts the server if need be, and returns its URL.
function postgres.url()
  if not url then
    local port = free_port()
    folder = tool("mktemp -d /var/tmp/evhost-bench.XXXXXX"):match "[^\n]+"
    tool("initdb --no-sync --auth=trust --username=bench " .. folder)
    local settings = ("-h 127.0.0.1 -p %d -k %s"):format(port, folder)
    tool(("pg_ctl start -D %s -l %s/log -o '%s'"):format(folder, folder, settings))
    url = ("postgres://bench@127.0.0.1:%d/postgres"):format(port)
  end
  return url
end

function postgres.stop()
  if url then
    tool("pg_ctl stop -m immediate -D " .. folder)
    tool("rm -rf " .. folder)
    url = nil
  end
end

return postgres
