-- New, empty states on either database, which are deleted when closed.
local harness = require "bench.harness"
local postgres = require "spec.support.postgres"
local sqlite = require "evhost.sqlite"

local states = {}
local made, server = 0, nil

local function new_name()
  made = made + 1
  return "bench" .. made
end

local function use(state, command)
  return ("env EVHOST_STATE=%s %s"):format(harness.quote(state.place), command)
end

local File = { use = use }
File.__index = File

function states.sqlite()
  local folder = harness.scratch .. "/" .. new_name()
  harness.shell("mkdir " .. harness.quote(folder))
  return setmetatable({ folder = harness.quote(folder), place = folder .. "/state.db" }, File)
end

function File:copy()
  local copy = states.sqlite()
  harness.shell(("cp %s/* %s && sync %s/*"):format(self.folder, copy.folder, copy.folder))
  return copy
end

function File:count(rows)
  local connection = assert(sqlite.open(self.place))
  local count = assert(connection:run("SELECT count(*) AS count FROM " .. rows))[1].count
  connection:close()
  return count
end

function File:size()
  return tonumber(harness.shell("du -sb " .. self.folder):match "%d+")
end

function File:__close()
  harness.shell("rm -r " .. self.folder)
end

local Database = { use = use }
Database.__index = Database

function states.postgres(template)
  server = server or postgres.start { durable = true }
  local name = new_name()
  server:sql(("CREATE DATABASE %s TEMPLATE %s"):format(name, template or "template1"))
  -- What earlier work has left unwritten must not slow this work down.
  server:sql "CHECKPOINT"
  return setmetatable({ name = name, place = server.url:gsub("postgres$", name) }, Database)
end

function Database:copy()
  server:sql("VACUUM ANALYZE", self.place)
  return states.postgres(self.name)
end

function Database:count(rows)
  return tonumber(server:sql("SELECT count(*) FROM " .. rows, self.place))
end

function Database:size()
  local tables = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
  return tonumber(server:sql(tables, self.place))
end

--- Until the result and the state are closed, the server can remove no row that is now alive.
function Database:hold_transaction()
  local psql = harness.start(
    ("psql -qAtX -c %s -c 'SELECT pg_sleep(3600)' %s"):format(
      harness.quote "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 'held=' || txid_current()",
      harness.quote(self.place)
    )
  )
  psql:await "held"
  return psql
end

function Database:__close()
  server:sql(("DROP DATABASE %s WITH (FORCE)"):format(self.name))
end

--- Stops the PostgreSQL server. The next state that needs one starts another.
function states.finish()
  local _ <close> = server
  server = nil
end

return states
