-- Existing state, for the commands that read and change it. Nothing here needs the loop or runs a
-- script, and every call blocks. Times are Unix seconds. A failure gives nil, a message and the
-- kind of error.
local Database = require "evhost.storage.database"
local errors = require "evhost.storage.errors"
local history = require "evhost.storage.history"
local presence = require "evhost.storage.presence"
local public = require "evhost.storage.public"
local queries = require "evhost.storage.queries"
local search = require "evhost.storage.search"
local words = require "evhost.storage.words"

local storage = {}

local PAGE, PAGE_WITH_OUTPUT = 1000, 16

-- These are about the request, and not about the state.
local OF_REQUEST = { missing = true, invalid = true, declined = true }

---Where a script's state is.
storage.locate = require("evhost.storage.location").find

---@class evhost.State
---@field location evhost.storage.Location
---@field db evhost.storage.Database
local State = {}
State.__index = State

---Opens state that exists, and creates nothing.
---@param location evhost.storage.Location
---@param writes? boolean whether it is going to be changed, for which format 1 is migrated
---@return evhost.State? state
---@return string? message says where it looked
function storage.open(location, writes)
  if location.kind == "memory" then
    return nil, "state in memory cannot be read from outside its host"
  end
  local opened, db = xpcall(Database.open, errors.catch, location, writes and "writer" or "reader")
  if not opened then
    return nil, ("no usable state at %s: %s"):format(location.display, db)
  end
  location.namespace = db.name
  local state = setmetatable({ location = location, db = db }, State)
  return state, nil
end

function State:close()
  self.db:close()
end
State.__close = State.close

---@param work function gets the database, and the further arguments
---@param ... any
---@return any result
---@return any problem or its second result
---@return evhost.storage.ErrorKind? kind
function State:try(work, ...)
  local has_worked, result, second = xpcall(work, errors.catch, self.db, ...)
  if has_worked then
    return result, second
  end
  self.db:abort()
  if OF_REQUEST[result.kind] then
    return nil, result.message, result.kind
  end
  return nil, ("cannot use the state at %s: %s"):format(self.location.display, result), result.kind
end

---Runs `work` on one view of the state, and returns its first two results.
---@param db evhost.storage.Database
---@param work fun(db: evhost.storage.Database, view: evhost.storage.Presence, ...): any, any
---@param ... any
---@return any
---@return any
function storage.in_view(db, work, ...)
  db:begin(false)
  local first, second = work(db, presence.read(db, db:now()), ...)
  db:commit()
  return first, second
end

---The same, with a failure as a result.
---@param work fun(db: evhost.storage.Database, view: evhost.storage.Presence): any, any
---@return any
---@return any
---@return evhost.storage.ErrorKind? kind
function State:read(work)
  return self:try(storage.in_view, work)
end

---The hosts that are alive, oldest first.
---@return evhost.HostStatus[]? hosts
---@return evhost.HostStatus|string|nil dead the service's last host if it has died, or a message
function State:hosts()
  return self:read(function(_, view)
    local hosts, dead = {}, presence.dead_service(view)
    for _, host in pairs(view.alive) do
      hosts[#hosts + 1] = presence.describe(view, host)
    end
    table.sort(hosts, function(a, b)
      return a.started < b.started
    end)
    return hosts, dead and presence.describe(view, dead)
  end)
end

local SOME_NAMES = "SELECT name FROM evhost_jobs WHERE namespace = $namespace LIMIT 1000"
local NAMES_AFTER = queries.jobs .. " AND name > :name ORDER BY name LIMIT 1000"

---The job of that name or, for one with `hosts = "*"`, its copy on each host.
---@param db evhost.storage.Database
---@param name string
---@return evhost.storage.JobRow[]
function storage.rows_named(db, name)
  local rows, prefix = db:fetch(queries.job_named, { { name = name } }), name .. "@"
  for _, row in ipairs(not rows[1] and db:fetch(NAMES_AFTER, { { name = name } }) or {}) do
    rows[#rows + 1] = row.name:sub(1, #prefix) == prefix and row or nil
  end
  if rows[1] then
    return rows
  end
  local names = {}
  for _, found in ipairs(db:fetch(SOME_NAMES)) do
    names[found.name] = true
  end
  local hint = require("evhost.options").suggest(name, names)
  hint = next(names) and #hint < 400 and " (" .. hint .. ")" or ""
  return errors.raise("missing", "no job named '%s'%s", name, hint)
end

---@param db evhost.storage.Database
---@param now integer
---@param request table
---@return evhost.storage.Filter
function storage.filter(db, now, request)
  local rows = request.job and storage.rows_named(db, request.job)
  local zone = rows and rows[1].zone
  -- stylua: ignore
  return {
    rows = rows, status = request.status, host = request.host, key = request.key,
    text = request.text, since = words.read_time(request, "since", now, zone),
    before = words.read_time(request, "before", now, zone),
  }
end

---Every job of the namespace by name, or the one that is named.
---@param name? string
---@return evhost.JobSummary[]? jobs
---@return string? message
function State:jobs(name)
  return self:read(function(db, view)
    local rows = name and storage.rows_named(db, name) or db:fetch(queries.jobs)
    return require "evhost.storage.summary"(db, view, rows)
  end)
end

---@class (private) evhost.storage.Listing
---@field request table
---@field left integer how many more records are wanted
---@field has_output? boolean
---@field filter? evhost.storage.Filter
---@field names table<integer, string>
---@field place? evhost.storage.Place
---@field is_over? boolean

---@param db evhost.storage.Database
---@param view evhost.storage.Presence
---@param listing evhost.storage.Listing
---@return evhost.storage.Record[]
local function read_page(db, view, listing)
  local records, filter = {}, listing.filter
  if not filter then
    filter = storage.filter(db, view.now, listing.request)
    records = search.in_progress(db, view, filter)
  end
  local count = math.min(listing.left, listing.has_output and PAGE_WITH_OUTPUT or PAGE)
  local page, rest = search.page(db, filter, listing.place or search.start(filter), count)
  listing.filter, listing.place, listing.is_over = filter, rest, not rest
  history.name_jobs(db, table.move(page, 1, #page, #records + 1, records), listing.names)
  if listing.has_output then
    history.add_output(db, records)
  end
  return records
end

---The latest records that a request of the query `runs` would find, newest first, with attempts in
---progress at the top. It reads in short transactions as it goes, so a reader that stands still
---holds nothing up.
---@param request table
---@param limit integer math.maxinteger for all
---@param has_output? boolean
---@return fun(): evhost.JobRecord?, string?, evhost.storage.ErrorKind? next_record
function State:records(request, limit, has_output)
  local listing, page, at =
    { request = request, left = limit, has_output = has_output, names = {} }, {}, 0
  local function read_on(db, view)
    return read_page(db, view, listing)
  end
  return function()
    while at == #page and not listing.is_over and listing.left > 0 do
      local records, problem, kind = self:read(read_on)
      if not records then
        return nil, problem, kind
      end
      page, at = records, 0
    end
    if at == #page or listing.left == 0 then
      return nil
    end
    at, listing.left = at + 1, listing.left - 1
    return public.record(listing.names[page[at].job], page[at])
  end
end

---The same as a list, with output.
---@param name? string
---@param limit integer
---@return evhost.JobRecord[]? records
---@return string? message
function State:history(name, limit)
  local records, next_record = {}, self:records({ job = name }, limit, true)
  while true do
    local record, problem = next_record()
    if not record then
      return not problem and records or nil, problem
    end
    records[#records + 1] = record
  end
end

---Pauses or resumes a job. An attempt in progress goes on.
---@param name string
---@param paused boolean
---@return boolean? changed false if it already was so
---@return string? message
---@return evhost.storage.ErrorKind? kind
function State:set_paused(name, paused)
  local action, request = paused and "pause" or "resume", { who = "Lua", job = name }
  local result, problem, kind = require("evhost.control").ask(self, action, request)
  return result and result.jobs[1].changed, problem, kind
end

return storage
