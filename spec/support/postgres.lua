-- A private PostgreSQL server in a scratch folder, on loopback. It needs Debian's `postgresql`
-- package, or the server's programs on the PATH, and ends with the process that started it.
local shell = require "spec.support.shell"
local socket = require "socket"

local postgres = {}

local Server = {}
Server.__index = Server

local Finalizer = {}

function Finalizer:__gc()
  self.server:close()
end

local FIND_PROGRAMS =
  "PATH=${POSTGRES_BIN:-$(ls -d /usr/lib/postgresql/*/bin | sort -V | tail -n 1)}:$PATH"

-- The server refuses to run as root.
local function start_program(...)
  local argv = { "setpriv", "--pdeathsig", "QUIT", ... }
  if shell.capture("id -u") == "0\n" then
    argv =
      { "setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups", table.unpack(argv) }
  end
  return shell.start(argv, { cwd = "/", before = FIND_PROGRAMS })
end

local function run_program(...)
  local result = start_program(...):wait()
  assert(result.code == 0, (...) .. " failed: " .. result.stderr)
  return (result.stdout:gsub("\n$", ""))
end

local function free_port()
  local listener = assert(socket.bind("127.0.0.1", 0))
  local _, port = listener:getsockname()
  listener:close()
  return math.tointeger(port)
end

-- Also after `stop`, on the same port and data.
function Server:start()
  -- stylua: ignore
  self.process = start_program("postgres", "-D", self.folder .. "/data", "-h", "127.0.0.1",
    "-p", self.port, "-k", "", "-c", "fsync=" .. (self.durable and "on" or "off"))
  -- Finalizers run newest first, and that of the process's pipe would wait for the server for ever.
  table.insert(self.finalizers, setmetatable({ server = self }, Finalizer))
  local log = shell.eventually(function()
    local text = self.process:stderr()
    return (text:find("ready to accept connections") or text:find("is shut down")) and text
  end, "PostgreSQL to start", 60)
  assert(log:find("ready to accept connections"), log)
end

-- With no checkpoint, as in a crash.
function Server:stop()
  if self.process then
    self.process:signal("QUIT")
    self.process:wait()
    self.process = nil
  end
end

-- What psql prints for the statements, with no headings.
function Server:sql(statements, url)
  return run_program("psql", "-qAtX", "-v", "ON_ERROR_STOP=1", "-c", statements, url or self.url)
end

-- The same in the background: a child process.
function Server:session(statements, url)
  return start_program("psql", "-qAtX", "-c", statements, url or self.url)
end

function Server.dump(_, url)
  return run_program("pg_dump", "--inserts", "--no-owner", "--no-privileges", url)
end

-- The URL of a new, empty database.
function Server:database(encoding)
  self.databases = self.databases + 1
  local options = encoding and " TEMPLATE template0 ENCODING " .. encoding or ""
  self:sql("CREATE DATABASE db" .. self.databases .. options)
  return (self.url:gsub("postgres$", "db" .. self.databases))
end

function Server:close()
  self:stop()
  os.execute("rm -rf " .. shell.quote(self.folder))
end
Server.__close = Server.close

-- A running server, with `url`, `port` and `password`. Unless it is `durable`, it syncs nothing.
function postgres.start(options)
  local folder = run_program("mktemp", "-d", "/var/tmp/evhost-postgres.XXXXXXXX")
  local self = setmetatable({ folder = folder, port = free_port(), databases = 0 }, Server)
  self.durable, self.finalizers = options and options.durable, {}
  self.password = ("secret%x"):format(math.random(0))
  self.url = ("postgres://evhost:%s@127.0.0.1:%d/postgres"):format(self.password, self.port)
  local password_file = shell.write(folder .. "/password", self.password)
  -- stylua: ignore
  run_program("initdb", "--no-sync", "--no-locale", "--encoding=UTF8", "--auth=password",
    "--username=evhost", "--pwfile=" .. password_file, folder .. "/data")
  self:start()
  return self
end

local shared

-- One server for all of a spec file, started when first asked for.
function postgres.shared()
  shared = shared or postgres.start()
  return shared
end

return postgres
