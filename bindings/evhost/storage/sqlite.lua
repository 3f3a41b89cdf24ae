-- State in a SQLite file. Each host holds a lock in a file beside it for as long as it lives.
local Sql = require "evhost.storage.sql"
local sqlite = require "evhost.sqlite"

---@class evhost.storage.Sqlite: evhost.storage.Sql
---@field connection evhost.SqliteConnection
---@field locks? evhost.LockFile
local Sqlite = setmetatable({}, { __index = Sql })
Sqlite.__index = Sqlite
Sqlite.BY_NAME = " ORDER BY name"

local APPLICATION_ID = 0x65766873 -- "evhs"
local USE_WAL, WAL_TRIES = "PRAGMA journal_mode = WAL", 20
local READ_ONLY = "this user may not write to it or its folder, which SQLite needs even for reading"

-- Checking a larger file would delay the start. Damage in one is found where it is read.
local CHECKED_BYTES = 256 << 20

---Raises unless the file is evhost's, or empty.
---@param db evhost.SqliteConnection
---@return boolean empty
local function identify(db)
  local id, version, objects = table.unpack(db:query([[
    SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
    FROM pragma_application_id, pragma_user_version]]))
  -- SQLite takes a file of one byte for an empty one.
  if sqlite.size(db:path()) == 1 then
    error("file is not a database", 0)
  elseif id == 0 and version == 0 and objects == 0 then
    return true
  elseif id ~= APPLICATION_ID then
    error("it is another program's database", 0)
  end
  Sql.check_version(version)
  return false
end

---SQLite will not wait for the lock that this takes, so hosts that make a file together would fail.
---@param db evhost.SqliteConnection
local function use_wal(db)
  for _ = 1, WAL_TRIES do
    if pcall(db.script, db, USE_WAL) then
      return
    end
    db:script "BEGIN EXCLUSIVE; ROLLBACK" -- which does wait
  end
  db:script(USE_WAL)
end

---@param location evhost.storage.Location
function Sqlite:prepare_to_read(location)
  if identify(self.connection) then
    error("it is empty", 0)
  end
  self:enter(location.namespace, false)
  local path = self.connection:path() .. "-lock"
  self.locks = sqlite.size(path) and sqlite.locks(path, false)
end

---@param location evhost.storage.Location
function Sqlite:prepare_to_write(location)
  local db = self.connection
  if not identify(db) and sqlite.size(location.target) <= CHECKED_BYTES then
    if db:query("PRAGMA quick_check(1)")[1] ~= "ok" then
      error("database disk image is malformed", 0)
    end
  end
  use_wal(db)
  db:script [[
    PRAGMA journal_size_limit = 16777216;
    PRAGMA secure_delete = OFF;
    PRAGMA cache_size = -4096;
    BEGIN IMMEDIATE;
  ]]
  if identify(db) then
    db:script(Sql.schema { key = "INTEGER", bytes = "blob", often_updated = "" })
    local label = "PRAGMA application_id = %d; PRAGMA user_version = %d"
    db:script(label:format(APPLICATION_ID, Sql.VERSION))
  end
  self:enter(location.namespace, true)
  self:commit()
  sqlite.create(db:path() .. "-lock")
  self.locks = sqlite.locks(db:path() .. "-lock", true)
end

---@param location evhost.storage.Location
---@param create boolean
---@return evhost.storage.Sqlite
function Sqlite.open(location, create)
  local path = location.target
  if create then
    sqlite.create(path)
  end
  local size, unusable = sqlite.size(path)
  if not size then
    error(unusable, 0)
  end
  local had_log = (sqlite.size(path .. "-wal") or 0) > 0
  local self = setmetatable({ connection = sqlite.open(path) }, Sqlite)
  local ready, problem = pcall(function()
    self.connection:script("PRAGMA synchronous = FULL")
    local prepare = create and self.prepare_to_write or self.prepare_to_read
    prepare(self, location)
  end)
  if not ready then
    self:close(had_log)
    error(tostring(problem):find "readonly database" and READ_ONLY or problem, 0)
  end
  return self
end

function Sqlite:begin(write)
  self.connection:query(write and "BEGIN IMMEDIATE" or "BEGIN")
end

function Sqlite:flush()
  self.connection:flush()
end

function Sqlite:abort()
  -- After some failures SQLite has rolled back by itself.
  pcall(self.connection.query, self.connection, "ROLLBACK")
end

function Sqlite:close(untouched)
  self.connection:close(untouched)
  if self.locks then
    self.locks:close()
  end
end

---@param id integer
---@return boolean
function Sqlite:is_alive(id)
  return id == self.own_id or self.locks ~= nil and self.locks:held(id)
end

function Sqlite:join(host)
  assert(self.locks):take(host.id)
  self.own_id = host.id
  Sql.join(self, host)
end

function Sqlite:find(names)
  local sql = "SELECT name, id, data FROM evhost_jobs WHERE namespace = ?1 AND name = ?2"
  return self.connection:each(sql, names, self.namespace)
end

function Sqlite:load(ids)
  -- Jobs that are due together were mostly declared together, and so one scan finds many.
  local ranges, size = {}, 0
  for i = 1, #ids do
    local id = ids[i]
    if ranges[size] ~= id - 1 then
      ranges[size + 1], size = id, size + 2
    end
    ranges[size] = id
  end
  return self.connection:each("SELECT id, data FROM evhost_jobs WHERE id BETWEEN ? AND ?", ranges)
end

function Sqlite:new_ids(count)
  local ids, last = {}, self.connection:query("SELECT max(id) FROM evhost_jobs")[1] or 0
  for i = 1, count do
    ids[i] = last + i
  end
  return ids
end

-- OR FAIL spares each statement a journal of its own: any failure ends the whole transaction.
function Sqlite:save(inserts, updates, records, pruned)
  local db = self.connection
  db:each(
    [[INSERT OR FAIL INTO evhost_jobs (namespace, id, open, updated, data, name)
      VALUES (?, ?, ?, ?, CAST(? AS blob), ?)]],
    inserts,
    self.namespace
  )
  db:each(
    "UPDATE OR FAIL evhost_jobs SET open = ?2, updated = ?3, data = CAST(?4 AS blob) WHERE id = ?1",
    updates
  )
  db:each("INSERT OR REPLACE INTO evhost_runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", records)
  db:each("DELETE FROM evhost_runs WHERE key = ?", pruned)
end

function Sqlite:records(keys)
  return self.connection:each("SELECT * FROM evhost_runs WHERE key = ?", keys)
end

return Sqlite
