-- State in a SQLite file, or in memory. One transaction writes at a time, so nothing needs a lock
-- of its own. sqlite_file.lua watches over the file.
local Database = require "evhost.storage.database"
local File = require "evhost.storage.sqlite_file"
local errors = require "evhost.storage.errors"
local sqlite = require "evhost.sqlite"
local statefile = require "evhost.statefile"

---@class evhost.storage.Sqlite: evhost.storage.Database
---@field connection evhost.SqliteConnection
---@field second? evhost.SqliteConnection keeps writers out during a checkpoint
---@field file? evhost.storage.SqliteFile
---@field merged_pages? integer
---@field own_id? integer
---@field version? integer SQLite's count of other connections' commits
---@field news? boolean
---@field last_ids table<string, integer> those that this transaction has given out
local Sqlite = setmetatable({}, Database)
Sqlite.__index = Sqlite

Sqlite.words = {
  id = "INTEGER",
  serial = "INTEGER PRIMARY KEY AUTOINCREMENT",
  name = "text",
  bytes = "blob",
  busy = "",
  lock = "",
  ["lock or skip"] = "",
  ["or fail"] = "OR FAIL", -- spares a statement its own journal: a failure ends the transaction
}

local APPLICATION_ID = 0x65766873 -- "evhs"
local USE_WAL, WAL_TRIES = "PRAGMA journal_mode = WAL", 20
local CHECKPOINT_PAGES = 2000
local READ_ONLY = "this user may not write to it or its folder, which SQLite needs even for reading"

-- Checking a larger file would delay the start. Damage in one is found where it is read.
local CHECKED_BYTES = 256 << 20

local SQLITE_READONLY = 8
-- stylua: ignore
local KINDS = {
  [3] = "outage", [5] = "busy", [6] = "busy", [7] = "outage", [8] = "outage", [10] = "outage",
  [11] = "refused", [13] = "outage", [14] = "outage", [15] = "busy", [26] = "refused",
}

---@generic T
---@param result T?
---@param message? string
---@param code? integer
---@return T
local function check(result, message, code)
  if not KINDS[code] then
    return result or error(message, 0)
  end
  return errors.raise(KINDS[code], "%s", code == SQLITE_READONLY and READ_ONLY or message)
end

---@param path string
---@return evhost.SqliteConnection
local function connect(path)
  local connection = check(sqlite.open(path))
  check(connection:script "PRAGMA synchronous = FULL")
  return connection
end

---@param location evhost.storage.Location
---@param role evhost.storage.Role
---@return evhost.storage.Sqlite
function Sqlite.connect(location, role)
  local self =
    setmetatable({ location = location, compiled = {}, last_ids = {}, epoch = 0 }, Sqlite)
  local file <close> = location.kind == "sqlite" and File.open(location.target, role == "host")
  self.had_log = file and file.had_log
  self.connection = location.connection or connect(file and file.path or ":memory:")
  self.file = file and file:keep() or nil
  return self
end

function Sqlite:execute(sql)
  return check(self.connection:run(sql))
end

function Sqlite:send(query, rows)
  local sql = self.compiled[query]
  if not sql then
    sql = query:gsub("{([%l ]+)}", self.words):gsub("%$namespace", tostring(self.namespace))
    self.compiled[query] = sql
  end
  return check(self.connection:run(sql, rows))
end

function Sqlite.wait() end
function Sqlite.guard() end
function Sqlite.expect_ids() end
function Sqlite.announce() end -- the others see the file change

function Sqlite.ask_time()
  return {}
end

function Sqlite:read_format()
  local label = self:execute([[
    SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) AS objects
    FROM pragma_application_id, pragma_user_version]])[1]
  if label.application_id == 0 and label.user_version == 0 and label.objects == 0 then
    return nil
  elseif label.application_id ~= APPLICATION_ID then
    errors.raise("refused", "it is another program's database")
  end
  return label.user_version
end

---SQLite will not wait for the lock that this takes, so hosts that make a file together would fail.
---@param connection evhost.SqliteConnection
local function use_wal(connection)
  for _ = 1, WAL_TRIES do
    if connection:script(USE_WAL) then
      return
    end
    check(connection:script "BEGIN EXCLUSIVE; ROLLBACK") -- which does wait
  end
  check(connection:script(USE_WAL))
end

function Sqlite:begin_setup()
  local file = self.file
  if file and file.size > 0 and file.size <= CHECKED_BYTES then
    if self:execute("PRAGMA quick_check(1)")[1].quick_check ~= "ok" then
      errors.raise("refused", "database disk image is malformed")
    end
  end
  if file then
    use_wal(self.connection)
  end
  check(self.connection:script [[
    PRAGMA journal_size_limit = 16777216;
    PRAGMA secure_delete = OFF;
    PRAGMA cache_size = -8192;
    BEGIN IMMEDIATE;
  ]])
end

function Sqlite:finish_schema(format)
  check(self.connection:script(([[
    CREATE TABLE evhost_ids (name text PRIMARY KEY, last bigint NOT NULL) WITHOUT ROWID;
    INSERT INTO evhost_ids VALUES ('run', 0), ('job', 0);
    PRAGMA application_id = %d;
    PRAGMA user_version = %d;
  ]]):format(APPLICATION_ID, format)))
end

---The copy is made while this connection holds the write lock, so it is the state as it is left.
function Sqlite:set_aside(tables)
  local path = assert(self.file).path
  local backup, unfinished = path .. ".format-1", path .. ".format-1.part"
  os.remove(unfinished)
  File.create(unfinished)
  local reader = connect(path)
  local copied, message, code = reader:run("VACUUM INTO :path", { { path = unfinished } })
  reader:close()
  if not (copied and os.rename(unfinished, backup)) then
    os.remove(unfinished)
    errors.raise(KINDS[code] or "outage", "cannot back it up as %s: %s", backup, message or "")
  end
  self.backup = backup
  for _, name in ipairs(tables) do
    self:execute(("ALTER TABLE evhost_%s RENAME TO evhost_old_%s"):format(name, name))
  end
end

function Sqlite:is_old_host_alive(host)
  local locks <close> = statefile.open(assert(self.file).path .. "-lock")
  return locks ~= nil and locks:held(host.id)
end

function Sqlite:start_hosting()
  if self.file then
    self.second = connect(self.file.path)
    self.file:watch()
  end
end

function Sqlite:begin(write)
  local file = self.file
  self:execute(write and "BEGIN IMMEDIATE" or "BEGIN")
  if file and write then
    -- No other writer is half way now, so each change that the watch has seen can be read.
    file:drain()
    local version = self:execute("PRAGMA data_version")[1].data_version
    if version ~= self.version then
      self.version, self.epoch, self.news = version, self.epoch + 1, true
    end
  end
end

function Sqlite:check_place()
  if self.file then
    self.file:check()
  end
end

function Sqlite:next_id(of)
  local last = self.last_ids[of]
    or self:one("SELECT last FROM evhost_ids WHERE name = :name", { name = of }).last
  self.last_ids[of] = last + 1
  return last + 1
end

---Before SQLite 3.51.3, a checkpoint that races another connection's write can lose commits. So a
---second connection holds the write lock meanwhile. A checkpoint that fails is made up for later.
function Sqlite:checkpoint()
  local second = assert(self.second)
  if second:script "BEGIN IMMEDIATE" then
    self.connection:script "PRAGMA wal_checkpoint(PASSIVE)"
    second:script "ROLLBACK"
  end
end

function Sqlite:commit()
  for name, last in pairs(self.last_ids) do
    self:one("UPDATE evhost_ids SET last = :last WHERE name = :name", { name = name, last = last })
    self.last_ids[name] = nil
  end
  self:execute "COMMIT"
end

function Sqlite:tidy()
  local pages = self.second and self.connection:log_pages()
  if pages and pages >= CHECKPOINT_PAGES and pages ~= self.merged_pages then
    self.merged_pages = pages
    self:checkpoint()
  end
end

function Sqlite:abort()
  self.last_ids = {}
  self.connection:run "ROLLBACK" -- after some failures SQLite has done so by itself
end

function Sqlite:has_news(is_woken)
  -- A writer that stays in the way is no failure of ours, and its commit wakes us again.
  if is_woken and self.file and not pcall(self.begin, self, true) then
    self.file:drain()
  elseif is_woken then
    self:abort()
  end
  local news = self.news
  self.news = false
  return news or false
end

function Sqlite:getfd()
  return self.file and self.file:getfd()
end

function Sqlite:enrol(host)
  self.own_id = host
  if self.file then
    self.file:enrol(host)
  end
end

function Sqlite:is_alive(host)
  return host.id == self.own_id or self.file ~= nil and self.file:has_host(host.id)
end

function Sqlite:close(untouched)
  local file = self.file
  local is_replaced = file and not file:is_in_place()
  if is_replaced and self.second then
    -- What is only in the log belongs in the old file, and must not be applied to a new one.
    self:abort()
    self.connection:script "PRAGMA wal_checkpoint(TRUNCATE)"
    assert(file):remove_stray_log()
  end
  if self.second then
    self.second:close(true)
  end
  self.connection:close(untouched or is_replaced)
  if file then
    file:close()
  end
  self.file, self.second = nil, nil
end

return Sqlite
