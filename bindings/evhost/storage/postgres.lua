-- State in PostgreSQL. A lock on the namespace admits one writer at a time, the server's clock
-- is the only one that counts, and a host is alive until its lease ends.
local Sql = require "evhost.storage.sql"

local found, postgres = pcall(require, "evhost.postgres")
if not found then
  error("PostgreSQL support was not built: install libpq-dev, and build evhost again", 0)
end

---@class evhost.storage.Postgres: evhost.storage.Sql
---@field url string
---@field now integer
---@field connected boolean
local Postgres = setmetatable({}, { __index = Sql })
Postgres.__index = Postgres
Postgres.BY_NAME = ' ORDER BY name COLLATE "C"'

local columns = postgres.columns
local LOCK_CLASS = 0x65766873 -- "evhs"; lock 0 of it guards the schema
local NOW = "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint"

-- Every statement here is a look-up by key, whatever the statistics of a young table suggest.
-- A host that freezes inside a transaction is thrown out well before the others' leases end.
local SESSION = [[
  SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off;
  SET enable_bitmapscan = off; SET jit = off; SET plan_cache_mode = force_generic_plan;
  SET default_transaction_isolation = 'read committed';
  SET idle_in_transaction_session_timeout = %d; SET tcp_user_timeout = %d; SET lock_timeout = %d;
  SELECT set_config('synchronous_commit', 'on', false)
  WHERE current_setting('synchronous_commit') = 'off';
]]

function Postgres:connect()
  self.connection = postgres.connect(self.url)
  local lease_ms = self.lease // 1000
  self.connection:script(SESSION:format(lease_ms // 3, lease_ms // 3, lease_ms))
  self.connected = true
end

---@param location evhost.storage.Location
---@param create boolean
function Postgres:prepare(location, create)
  self:connect()
  local db = self.connection
  db:script(("BEGIN; SELECT pg_advisory_xact_lock(%d, 0)"):format(LOCK_CLASS))
  if db:query("SELECT to_regclass('evhost_schema')::text")[1] then
    Sql.check_version(db:query("SELECT version FROM evhost_schema")[1])
  elseif create then
    local often_updated = "WITH (fillfactor = 30)"
    db:script(Sql.schema { key = "bigint", bytes = "bytea", often_updated = often_updated })
    db:script("CREATE SEQUENCE evhost_job_ids; CREATE TABLE evhost_schema (version bigint)")
    db:query("INSERT INTO evhost_schema VALUES ($1)", Sql.VERSION)
  else
    error("no evhost has used that database", 0)
  end
  self:enter(location.namespace, create)
  self:commit()
end

---@param location evhost.storage.Location
---@param create boolean
---@return evhost.storage.Postgres
function Postgres.open(location, create)
  local self = setmetatable({ url = location.target, lease = location.lease }, Postgres)
  local ready, problem = pcall(self.prepare, self, location, create)
  if not ready then
    self:close()
    error(problem, 0)
  end
  return self
end

function Postgres:begin(write)
  if not self.connected then
    self:connect()
  end
  if write then
    local begin = "BEGIN; SELECT pg_advisory_xact_lock(%d, %d)"
    self.connection:script(begin:format(LOCK_CLASS, self.namespace))
  else
    self.connection:script(
      "BEGIN ISOLATION LEVEL REPEATABLE READ; SET LOCAL idle_in_transaction_session_timeout = 0"
    )
  end
  self.now = self.connection:query("SELECT " .. NOW)[1]
  return self.now
end

function Postgres:close()
  self.connected = false
  if self.connection then
    self.connection:close()
  end
end

-- Whatever went wrong, the next transaction starts on a new connection.
Postgres.abort = Postgres.close

---@param expires integer
---@return boolean
function Postgres:is_alive(_, expires)
  return expires > self.now
end

function Postgres:renew(host)
  local sql = "UPDATE evhost_hosts SET batch = $2, expires = $3 WHERE id = $1"
  self.connection:query(sql, host.id, host.batch, self.now + self.lease)
end

function Postgres:find(names)
  return self.connection:query(
    [[SELECT j.* FROM unnest($2::text[]) AS wanted (name), LATERAL (
        SELECT name, id, data FROM evhost_jobs
        WHERE namespace = $1 AND name = wanted.name OFFSET 0) AS j]],
    self.namespace,
    columns(names, "text")
  )
end

function Postgres:load(ids)
  local sql = "SELECT id, data FROM evhost_jobs WHERE id = ANY ($1::bigint[])"
  return self.connection:query(sql, columns(ids, "bigint"))
end

function Postgres:new_ids(count)
  local sql = "SELECT nextval('evhost_job_ids') FROM generate_series(1, $1::bigint)"
  return self.connection:query(sql, count)
end

function Postgres:save(inserts, updates, records, pruned)
  local db = self.connection
  if #inserts > 0 then
    db:query(
      [[INSERT INTO evhost_jobs (namespace, id, open, updated, data, name)
        SELECT $1::bigint, unnest($2::bigint[]), unnest($3::bigint[]), unnest($4::bigint[]),
          unnest($5::bytea[]), unnest($6::text[])]],
      self.namespace,
      columns(inserts, "bigint", "bigint", "bigint", "bytea", "text")
    )
  end
  if #updates > 0 then
    db:query(
      [[UPDATE evhost_jobs SET open = new.open, updated = new.updated, data = new.data
        FROM (SELECT unnest($1::bigint[]) AS id, unnest($2::bigint[]) AS open,
          unnest($3::bigint[]) AS updated, unnest($4::bytea[]) AS data) AS new
        WHERE evhost_jobs.id = new.id]],
      columns(updates, "bigint", "bigint", "bigint", "bytea")
    )
  end
  if #records > 0 then
    -- stylua: ignore
    db:query(
      [[INSERT INTO evhost_runs
        SELECT unnest($1::bigint[]), unnest($2::text[]), unnest($3::bigint[]), unnest($4::bigint[]),
          unnest($5::bigint[]), unnest($6::bigint[]), unnest($7::bigint[]), unnest($8::bigint[]),
          unnest($9::bigint[]), unnest($10::bytea[]), unnest($11::bytea[])]],
      columns(records, "bigint", "text", "bigint", "bigint", "bigint", "bigint", "bigint",
        "bigint", "bigint", "bytea", "bytea")
    )
  end
  if #pruned > 0 then
    db:query("DELETE FROM evhost_runs WHERE key = ANY ($1::bigint[])", columns(pruned, "bigint"))
  end
end

function Postgres:records(keys)
  return self.connection:query(
    [[SELECT r.* FROM unnest($1::bigint[]) WITH ORDINALITY AS wanted (key, place)
      JOIN evhost_runs AS r USING (key) ORDER BY place]],
    columns(keys, "bigint")
  )
end

return Postgres
