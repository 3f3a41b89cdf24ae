-- State in PostgreSQL. Hosts write side by side, each holding the rows of the jobs that it changes.
-- The server's clock is the only one that counts, and a host is alive until its lease ends.
local Database = require "evhost.storage.database"
local compile = require "evhost.storage.postgres_query"
local errors = require "evhost.storage.errors"
local queries = require "evhost.storage.queries"

local is_built, postgres = pcall(require, "evhost.postgres")

---@class evhost.storage.Postgres: evhost.storage.Database
---@field connection? evhost.PostgresConnection
---@field role evhost.storage.Role
---@field usual_patience integer milliseconds of silence after which the connection is given up
---@field patience integer the same for now
---@field ids table<string, { at: integer, list: { id: integer }[] }> reserved by this transaction
---@field has_queued? boolean
---@field schema? string where the tables are
local Postgres = setmetatable({}, Database)
Postgres.__index = Postgres

local LOCK_CLASS = 0x65766873 -- "evhs"; lock 0 of it guards the schema
local BRIEF_WAIT = 500
local LONG_PATIENCE, SETUP_PATIENCE = 60000, 3600000

local WORDS = {
  id = "bigint",
  serial = "bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
  bytes = "bytea",
  busy = [[WITH (fillfactor = 50, autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 5000, autovacuum_vacuum_cost_delay = 0,
    vacuum_truncate = false)]],
  lock = "FOR UPDATE",
  ["lock or skip"] = "FOR UPDATE SKIP LOCKED",
  ["or fail"] = "",
}

-- Every statement is a look-up by index, whatever the statistics suggest.
-- stylua: ignore
local SETTINGS = {
  enable_seqscan = "off", enable_hashjoin = "off", enable_mergejoin = "off", enable_sort = "off",
  enable_bitmapscan = "off", jit = "off", plan_cache_mode = "force_generic_plan",
  default_transaction_isolation = "read committed", statement_timeout = 0,
}

-- By SQLSTATE, or by its class. Any other is a mistake of ours.
-- stylua: ignore
local KINDS = {
  silent = "outage", ["08"] = "outage", ["25006"] = "outage", ["25P03"] = "outage",
  ["28"] = "outage", ["3D"] = "outage", ["3F"] = "outage", ["42501"] = "outage", ["53"] = "outage",
  ["57"] = "outage", ["58"] = "outage", ["72"] = "outage", ["55"] = "busy", ["40"] = "conflict",
  ["23505"] = "conflict", ["42P01"] = "replaced", ["42P07"] = "refused", XX = "refused",
  ["42703"] = "refused", ["22P05"] = "refused", ["2B"] = "refused",
}

---@generic T
---@param self evhost.storage.Postgres
---@param result T?
---@param message? string
---@param code? string
---@return T
local function check(self, result, message, code)
  if result ~= nil then
    return result
  end
  ---@cast code -?
  self:close()
  if code == "silent" then -- the server may only be slow, and must get through in the end
    self.patience = math.min(2 * self.patience, math.max(self.patience, LONG_PATIENCE))
  end
  local kind = KINDS[code] or KINDS[code:sub(1, 2)]
  -- A URL with several hosts gives a line for each, and hints that begin with a tab.
  local text = assert(message):gsub("\n\t[^\n]*", ""):gsub("\n$", ""):gsub("\n", "; ")
  return kind and errors.raise(kind, "%s", text) or error(("%s (%s)"):format(text, code), 0)
end

---@param self evhost.storage.Postgres
---@param sql string
---@param rows? table[]
---@param fields? string[]
---@return table[]
local function queue(self, sql, rows, fields)
  if not self.connection then
    self:reconnect()
  end
  self.has_queued = true
  return check(self, assert(self.connection):send(sql, rows, fields))
end

---@param self evhost.storage.Postgres
local function open_session(self)
  local lease_ms = self.lease // 1000
  self.connection =
    check(self, postgres.connect(self.location.target, math.max(lease_ms // 2000, 2)))
  -- A host that freezes inside a transaction is thrown out well before the others' leases end.
  local calls = { ("set_config('lock_timeout', '%d', false)"):format(lease_ms * 2 // 5) }
  calls[2] = ("set_config('idle_in_transaction_session_timeout', '%d', false)"):format(
    self.role == "host" and lease_ms // 3 or LONG_PATIENCE
  )
  for name, value in pairs(SETTINGS) do
    calls[#calls + 1] = ("set_config('%s', '%s', false)"):format(name, value)
  end
  queue(self, "SELECT " .. table.concat(calls, ", "))
  queue(
    self,
    [[SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off']]
  )
  if self.role == "host" then
    queue(self, "LISTEN evhost")
  end
  -- Text that the database's encoding cannot hold would fail a whole batch, so it goes as bytes.
  local encoding = self:execute("SELECT current_setting('server_encoding') AS name")[1].name
  self.words = setmetatable(
    { name = encoding == "UTF8" and "text" or "bytea" },
    { __index = WORDS }
  )
end

---@param location evhost.storage.Location
---@param role evhost.storage.Role
---@return evhost.storage.Postgres
function Postgres.connect(location, role)
  if not is_built then
    errors.raise("refused", "PostgreSQL support was not built: install libpq-dev, and build again")
  end
  local self = { location = location, role = role, lease = location.lease, compiled = {}, ids = {} }
  self.usual_patience = math.max(self.lease // 2000, role == "host" and 0 or 2000)
  self.patience = self.usual_patience
  open_session(setmetatable(self, Postgres))
  return self
end

---The database may have been made anew meanwhile, and its ids given to others.
function Postgres:reconnect()
  open_session(self)
  if self.schema then
    self:use_schema(self.schema)
  end
  local found = self.namespace and self:one(queries.namespace, { id = self.namespace })
  if self.namespace and not found then
    errors.raise("replaced", "its database was made anew")
  end
end

function Postgres:execute(sql)
  local results = queue(self, sql)
  self:wait()
  return results
end

function Postgres:send(query, rows)
  if rows and not rows[1] then
    return {}
  end
  local statement = self.compiled[query] or compile(query, self.words, self.namespace)
  self.compiled[query] = statement
  return queue(self, statement.sql, rows, statement.fields)
end

function Postgres:wait()
  if self.has_queued then
    self.has_queued = false
    check(self, assert(self.connection):wait(self.patience))
  end
end

---@param name string quoted
function Postgres:use_schema(name)
  self.schema = name
  queue(self, "SET search_path = " .. name)
end

---Tables further along the search path are another service's, unless they have our namespace.
---It reads the catalog, as to_regclass answers from a cache that can miss what another host has
---made while this one waited for the schema's lock.
---@return string? schema quoted
function Postgres:find_schema()
  local found = self:execute [[
    SELECT quote_ident(name) AS name, place FROM unnest(current_schemas(false))
    WITH ORDINALITY AS path (name, place)
    WHERE EXISTS (SELECT FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = c.relnamespace
      WHERE c.relname = 'evhost_schema' AND n.nspname = path.name) AND (place = 1
      OR has_table_privilege(to_regclass(quote_ident(name) || '.evhost_namespaces'), 'SELECT'))
    ORDER BY place]]
  local first = found[1] and found[1].place == 1 and found[1].name or nil
  for _, place in ipairs((found[2] or not first) and found or {}) do
    local query = ("SELECT name FROM %s.evhost_namespaces"):format(place.name)
    for _, namespace in ipairs(self:execute(query)) do
      if namespace.name == self.location.namespace then
        return place.name
      end
    end
  end
  return first
end

function Postgres:read_format()
  local name = self.schema or self:find_schema()
  if not name then
    return nil
  end
  self:use_schema(name)
  return self:execute("SELECT version FROM evhost_schema")[1].version
end

function Postgres:begin_setup()
  queue(self, "BEGIN")
  queue(self, "SET LOCAL idle_in_transaction_session_timeout = " .. LONG_PATIENCE)
  self:execute(("SELECT pg_advisory_xact_lock(%d, 0)"):format(LOCK_CLASS))
end

function Postgres:set_aside(tables)
  self.patience = SETUP_PATIENCE
  queue(self, "DROP TABLE evhost_schema")
  queue(self, "DROP SEQUENCE evhost_job_ids")
  for _, name in ipairs(tables) do
    queue(self, ("ALTER TABLE evhost_%s RENAME TO evhost_old_%s"):format(name, name))
  end
  self:wait()
end

function Postgres:finish_schema(format)
  for _, statement in ipairs {
    "CREATE SEQUENCE evhost_run_ids",
    "CREATE SEQUENCE evhost_job_ids",
    "CREATE TABLE evhost_schema (version bigint)",
    ("INSERT INTO evhost_schema VALUES (%d)"):format(format),
    [[CREATE OR REPLACE FUNCTION evhost_wake() RETURNS trigger LANGUAGE plpgsql
      AS 'BEGIN NOTIFY evhost; RETURN NULL; END']],
    "CREATE TRIGGER evhost_wake AFTER INSERT ON evhost_inbox EXECUTE FUNCTION evhost_wake()",
  } do
    queue(self, statement)
  end
  self:wait()
end

function Postgres.start_hosting() end
function Postgres.enrol() end
function Postgres.tidy() end
function Postgres.check_place() end -- `reconnect` does

function Postgres:begin(write)
  queue(self, write and "BEGIN" or "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
end

function Postgres:commit()
  self.ids = {}
  self:execute "COMMIT"
  self.patience = math.max(self.usual_patience, math.min(self.patience, LONG_PATIENCE) * 7 // 8)
end

function Postgres:abort(kind)
  self.ids = {}
  if not (kind == "conflict" and self.connection and pcall(self.execute, self, "ROLLBACK")) then
    self:close()
  end
end

function Postgres:close()
  if self.connection then
    self.connection:close()
  end
  self.connection, self.has_queued = nil, false
end

function Postgres:ask_time()
  return queue(self, "SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint AS now")
end

function Postgres:limit_lock_waits(is_brief)
  local usual = self.lease // 1000 * 2 // 5
  queue(self, "SET LOCAL lock_timeout = " .. (is_brief and math.min(usual, BRIEF_WAIT) or usual))
end

function Postgres:guard(subject)
  queue(self, ("SELECT pg_advisory_xact_lock(%d, %d)"):format(LOCK_CLASS + subject, self.namespace))
end

function Postgres:expect_ids(of, count)
  if count > 0 then
    local query = "SELECT nextval('evhost_" .. of .. "_ids') AS id FROM generate_series(1, :count)"
    self.ids[of] = { at = 0, list = self:send(query, { { count = count } }) }
  end
end

function Postgres:next_id(of)
  local ids = self.ids[of]
  if ids and not ids.list[1] then
    self:wait()
  end
  if not ids or ids.at == #ids.list then
    self:expect_ids(of, ids and math.min(2 * ids.at, 1000) or 1)
    return self:next_id(of)
  end
  ids.at = ids.at + 1
  return ids.list[ids.at].id
end

---NOTIFY takes a lock on the whole server as it commits, so a host that is alone does without.
function Postgres:announce(hosts)
  if next(hosts, (next(hosts))) or self.role ~= "host" then
    queue(self, ("NOTIFY evhost, '%d'"):format(self.namespace))
  end
end

function Postgres:has_news()
  local connection = self.connection
  return not connection or check(self, connection:notified(tostring(self.namespace)))
end

function Postgres:getfd()
  return self.connection and self.connection:getfd()
end

function Postgres.is_alive(_, host, now)
  return host.lease_ends > now
end

function Postgres.is_old_host_alive(_, host, now)
  return host.expires > now
end

return Postgres
