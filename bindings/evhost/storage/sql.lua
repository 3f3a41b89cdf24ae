-- What the SQLite and PostgreSQL back ends have in common.

---@class evhost.storage.Sql: evhost.storage.Backend
---@field connection evhost.SqlConnection
---@field namespace integer
---@field BY_NAME string the clause that sorts jobs by the bytes of their names
local Sql = {}

Sql.VERSION = 1

---@param version integer
function Sql.check_version(version)
  if version > Sql.VERSION then
    local message = "a newer evhost wrote it (schema %d, and this one knows %d)"
    error(message:format(version, Sql.VERSION), 0)
  end
end

---The tables, in a dialect's words for an integer key, for bytes, and for a table's options.
---@param dialect { key: string, bytes: string, often_updated: string }
---@return string
function Sql.schema(dialect)
  local schema = [[
    CREATE TABLE evhost_namespaces (id {key} PRIMARY KEY, name text NOT NULL UNIQUE);
    CREATE TABLE evhost_hosts (
      id {key} PRIMARY KEY, namespace bigint NOT NULL, pid bigint NOT NULL, machine text NOT NULL,
      started bigint NOT NULL, awake_since bigint, batch bigint NOT NULL DEFAULT 0,
      expires bigint NOT NULL DEFAULT 0) {often_updated};
    CREATE INDEX evhost_hosts_namespace ON evhost_hosts (namespace);
    CREATE TABLE evhost_jobs (
      id {key} PRIMARY KEY, namespace bigint NOT NULL, open bigint NOT NULL,
      updated bigint NOT NULL, name text NOT NULL, data {bytes} NOT NULL,
      UNIQUE (namespace, name)) {often_updated};
    CREATE TABLE evhost_runs (
      key {key} PRIMARY KEY, status text NOT NULL, due bigint NOT NULL, last_due bigint,
      count bigint NOT NULL, attempt bigint NOT NULL, manual bigint NOT NULL, started bigint,
      finished bigint NOT NULL, error {bytes}, output {bytes});
    CREATE TABLE evhost_values (
      namespace bigint, store {bytes}, key {bytes}, value {bytes} NOT NULL,
      PRIMARY KEY (namespace, store, key));
  ]]
  return (schema:gsub("{([%w_]+)}", dialect))
end

---Finds the namespace or, inside a transaction that excludes other newcomers, adds it.
---@param name string
---@param create boolean
function Sql:enter(name, create)
  local db, find = self.connection, "SELECT id FROM evhost_namespaces WHERE name = $1"
  self.created = db:query(find, name)[1] == nil
  if self.created and not create then
    error(("it has nothing under the name '%s'"):format(name), 0)
  elseif self.created then
    local add = "INSERT INTO evhost_namespaces SELECT coalesce(max(id), 0) + 1, $1 FROM "
    db:query(add .. "evhost_namespaces", name)
  end
  self.namespace = db:query(find, name)[1]
end

function Sql:commit()
  self.connection:query("COMMIT")
end

---@return evhost.scheduler.Host[]
function Sql:hosts()
  local values = self.connection:query(
    [[SELECT id, pid, machine, started, awake_since, batch, expires FROM evhost_hosts
      WHERE namespace = $1]],
    self.namespace
  )
  local hosts = {}
  for at = 1, #values, 7 do
    hosts[#hosts + 1] = {
      id = values[at],
      pid = values[at + 1],
      machine = values[at + 2],
      started = values[at + 3],
      awake_since = values[at + 4],
      batch = values[at + 5],
      alive = self:is_alive(values[at], values[at + 6]),
    }
  end
  return hosts
end

---@param host evhost.scheduler.Host
function Sql:join(host)
  -- stylua: ignore
  self.connection:query(
    [[INSERT INTO evhost_hosts (id, namespace, pid, machine, started, awake_since)
      VALUES ($1, $2, $3, $4, $5, $6)
      ON CONFLICT (id) DO UPDATE SET awake_since = excluded.awake_since]],
    host.id, self.namespace, host.pid, host.machine, host.started, host.awake_since
  )
end

---@param id integer
function Sql:leave(id)
  self.connection:query("DELETE FROM evhost_hosts WHERE id = $1", id)
end

local JOBS = "SELECT name, id, data FROM evhost_jobs WHERE namespace = $1"

function Sql:all()
  return self.connection:query(JOBS .. self.BY_NAME, self.namespace)
end

function Sql:busy()
  return self.connection:query(JOBS .. " AND open > 0", self.namespace)
end

function Sql:latest(limit)
  return self.connection:query(JOBS .. " ORDER BY updated DESC LIMIT $2", self.namespace, limit)
end

local VALUE = " FROM evhost_values WHERE namespace = $1 AND store = $2 AND key = $3"

function Sql:get(store, key)
  return self.connection:query("SELECT value" .. VALUE, self.namespace, store, key)[1]
end

function Sql:set(store, key, value)
  if not value then
    self.connection:query("DELETE" .. VALUE, self.namespace, store, key)
    return
  end
  -- stylua: ignore
  self.connection:query(
    [[INSERT INTO evhost_values VALUES ($1, $2, $3, $4)
      ON CONFLICT (namespace, store, key) DO UPDATE SET value = excluded.value]],
    self.namespace, store, key, value
  )
end

return Sql
