-- An open state: what SQLite and PostgreSQL have in common, and the way in.
local errors = require "evhost.storage.errors"
local queries = require "evhost.storage.queries"
local schema = require "evhost.storage.schema"
local statefile = require "evhost.statefile"
local thread = require "evhost.thread"

---A host makes what is missing, and migrates. A command migrates only if it is going to write.
---@alias evhost.storage.Role "host"|"writer"|"reader"

---Its calls block, and raise an evhost.storage.Error.
---@class evhost.storage.Database
---@field location evhost.storage.Location
---@field namespace integer
---@field name string the namespace's, which may be another path to the script
---@field created boolean whether the namespace is new
---@field backup? string where the state was copied to, if it has just been migrated
---@field migrated? boolean
---@field lease? integer how long a silent host counts as alive, where locks cannot tell
---@field epoch? integer the same for as long as no other connection writes, where that is known
---@field words table<string, string> what stands for each {word} of a query
---@field connection any
---@field compiled table<string, any>
---@field execute fun(self, sql: string): table[] one statement, as it is
---@field send fun(self, query: string, rows?: table[]): table[] results, filled after `wait`
---@field wait fun(self)
---@field begin fun(self, write: boolean)
---@field commit fun(self)
---@field abort fun(self, kind?: evhost.storage.ErrorKind)
---@field close fun(self, untouched?: boolean)
---@field ask_time fun(self): { now: integer? }[] the database's clock, if it has one
---@field guard fun(self, subject: integer) keeps other transactions from one subject until the end
---@field limit_lock_waits fun(self, is_brief: boolean) where there are leases
---@field expect_ids fun(self, of: "run"|"job", count: integer)
---@field next_id fun(self, of: "run"|"job"): integer
---@field announce fun(self, hosts: table) wakes the other hosts, when the transaction is committed
---@field has_news fun(self, is_woken: boolean?): boolean whether another process may have written
---@field getfd fun(self): integer? readable when there may be news
---@field enrol fun(self, host: integer) shows others that this host lives
---@field is_alive fun(self, host: evhost.scheduler.Host, now: integer): boolean
---@field is_old_host_alive fun(self, host: evhost.storage.OldHost, now: integer): boolean
---@field read_format fun(self): integer? nil if there is no state
---@field begin_setup fun(self) begins a transaction that keeps other newcomers out
---@field set_aside fun(self, tables: string[]) renames the tables of format 1, after a backup
---@field finish_schema fun(self, format: integer)
---@field start_hosting fun(self)
---@field check_place fun(self) raises if the state has been deleted or replaced
---@field tidy fun(self) upkeep between transactions
---@field file? evhost.storage.SqliteFile
---@field had_log? boolean whether a write-ahead log was there, which a refusal leaves unmerged
local Database = {}
Database.__index = Database

---@param query string
---@param rows? table[]
---@return table[]
function Database:fetch(query, rows)
  local results = self:send(query, rows)
  self:wait()
  return results
end

---@param query string
---@param parameters table
---@return table? first
function Database:one(query, parameters)
  return self:fetch(query, { parameters })[1]
end

---@return integer now by the clock that counts
function Database:now()
  local time = self:ask_time()
  self:wait()
  return time[1] and time[1].now or thread.clock()
end

---@param id integer
function Database:use_namespace(id)
  self.namespace, self.compiled = id, {}
end

---The id is random, so that a state that was made anew is not taken for the old one.
---@param self evhost.storage.Database
---@param name string
---@return integer id
local function add_namespace(self, name)
  local id
  repeat
    id = thread.identity() % 0x7fffffff + 1
  until not self:one(queries.namespace, { id = id })
  self:send(queries.add_namespace, { { id = id, name = name } })
  return id
end

---A script that is reached by a second path keeps the namespace of its first.
---@param db evhost.storage.Database
---@return { id: integer, name: string }?
local function find_namespace(db)
  local location = db.location
  local found = db:one(queries.find_namespace, { name = location.namespace })
  local real = not found and location.script and statefile.real_path(location.script)
  for _, other in ipairs(real and db:fetch(queries.namespaces) or {}) do
    if other.name:sub(1, 1) == "/" and statefile.real_path(other.name) == real then
      return other
    end
  end
  return found
end

---@param db evhost.storage.Database
---@param create? boolean
local function enter(db, create)
  local found, name = find_namespace(db), db.location.namespace
  if not (found or create) then
    errors.raise("refused", "it has nothing under the name '%s'", name)
  end
  db.created, db.name = not found, found and found.name or name
  db:use_namespace(found and found.id or add_namespace(db, name))
end

---@param db evhost.storage.Database
---@return integer? format
local function known_format(db)
  local format = db:read_format()
  if format and format > schema.FORMAT then
    local message = "a newer evhost wrote it (format %d, and this one knows %d)"
    errors.raise("refused", message, format, schema.FORMAT)
  end
  return format
end

---Looks at a state of format 1 in one transaction, as another host may be about to migrate it.
---@param db evhost.storage.Database
---@param role evhost.storage.Role
---@return evhost.storage.Database? copy for a reader, unless it has been migrated by now
local function inspect_old(db, role)
  local migration, copy = require "evhost.storage.migration", nil
  db:begin(false)
  if db.location.kind == "postgres" then -- whose snapshots do not hide a change of the tables
    db:execute "LOCK TABLE evhost_schema IN ACCESS SHARE MODE"
  end
  local is_old = known_format(db) == 1
  if is_old and role == "reader" then
    copy = migration.temporary_copy(db, enter)
  elseif is_old then
    migration.check_hosts(db, "evhost_")
  end
  db:commit()
  return copy
end

---@param db evhost.storage.Database
---@param role evhost.storage.Role
---@return evhost.storage.Database db or, to read format 1, a temporary copy
local function prepare(db, role)
  local format = known_format(db)
  local copy = format == 1 and inspect_old(db, role)
  if not format and role ~= "host" then
    errors.raise("refused", "no evhost has used it")
  elseif copy then
    db:close()
    return copy
  elseif format == 1 and role == "writer" or role == "host" then
    db:begin_setup()
    format = known_format(db)
    if format == 1 then
      require("evhost.storage.migration").migrate(db)
    elseif not format then
      schema.create(db)
    end
    enter(db, role == "host")
    db:commit()
    return db
  end
  enter(db, false)
  return db
end

---@param location evhost.storage.Location
---@param role evhost.storage.Role
---@return evhost.storage.Database
function Database.open(location, role)
  local backend = location.kind == "postgres" and "postgres" or "sqlite"
  local db = require("evhost.storage." .. backend).connect(location, role)
  local is_ready, result = xpcall(prepare, errors.catch, db, role)
  if not is_ready then
    db:close(db.had_log)
    error(result, 0)
  elseif role == "host" then
    db:start_hosting()
  end
  return result
end

return Database
