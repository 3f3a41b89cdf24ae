-- Existing state, for the commands that read it, pause and resume. Nothing here needs the loop or
-- runs a script, and every call blocks. Times are Unix seconds.
local Pages = require "evhost.storage.pages"
local history = require "evhost.storage.history"
local occurrences = require "evhost.scheduler.occurrences"
local rows = require "evhost.storage.row"
local summarize = require "evhost.storage.summary"
local thread = require "evhost.thread"
local timetables = require "evhost.scheduler.timetable"

local store = {}

local seconds = timetables.seconds

---Where a script's state is.
store.locate = require("evhost.storage.location").find

---@class evhost.HostStatus
---@field pid integer
---@field machine string
---@field started number
---@field scheduling boolean false for `evhost run`, and for a host that is shutting down

---@class evhost.State
---@field location evhost.storage.Location
---@field private db evhost.storage.Backend
local State = {}
State.__index = State

---Opens state that exists, and creates nothing.
---@param location evhost.storage.Location
---@return evhost.State? state
---@return string? message says where it looked
function store.open(location)
  if location.kind == "memory" then
    return nil, "state in memory cannot be read from outside its host"
  end
  local opened, db = pcall(function()
    return require("evhost.storage." .. location.kind).open(location, false)
  end)
  if not opened then
    return nil, ("no usable state at %s: %s"):format(location.display, db)
  end
  local state = setmetatable({ location = location, db = db }, State)
  return state, nil
end

function State:close()
  self.db:close()
end
State.__close = State.close

---Runs `work` in a transaction, and returns its first two results, or nil and a message.
---@private
---@param write boolean
---@param work fun(db: evhost.storage.Backend, now: integer, alive: table): any, any
---@return any
---@return any
function State:transact(write, work)
  local db = self.db
  local worked, result, message = pcall(function()
    local now, alive = db:begin(write) or thread.clock(), {}
    for _, host in ipairs(db:hosts()) do
      alive[host.id] = host.alive and host or nil
    end
    local first, second = work(db, now, alive)
    db:commit()
    return first, second
  end)
  if not worked then
    db:abort()
    return nil, ("cannot use the state at %s: %s"):format(self.location.display, result)
  end
  return result, message
end

---The hosts that are alive, oldest first.
---@return evhost.HostStatus[]? hosts
---@return string? message
function State:hosts()
  return self:transact(false, function(_, _, alive)
    local hosts = {}
    for _, host in pairs(alive) do
      hosts[#hosts + 1] = {
        pid = host.pid,
        machine = host.machine,
        started = seconds(host.started),
        scheduling = host.awake_since ~= false,
      }
    end
    table.sort(hosts, function(a, b)
      return a.started < b.started
    end)
    return hosts
  end)
end

---Every job of the namespace, by name.
---@return evhost.JobSummary[]? jobs
---@return string? message
function State:jobs()
  return self:transact(false, summarize)
end

---@param db evhost.storage.Backend
---@param name string
---@return nil
---@return string message
local function no_such_job(db, name)
  local found, names = db:all(), {}
  for at = 1, math.min(#found, 3000), 3 do
    names[found[at]] = true
  end
  local hint = require("evhost.options").suggest(name, names)
  local useful = #found > 0 and #hint < 400
  return nil, ("no job named '%s'%s"):format(name, useful and " (" .. hint .. ")" or "")
end

---The latest records of one job or of all, newest first, with attempts in progress at the top.
---It reads in short transactions as it goes, so a reader that stands still holds nothing up.
---@param name? string
---@param limit integer math.maxinteger for all
---@return (fun(): evhost.JobRecord?, string?)? next_record gives a message if the state fails
---@return string? message
function State:records(name, limit)
  local pages, message = self:transact(false, function(db, _, alive)
    local found = name and db:find { name } or db:latest(limit)
    if name and #found == 0 then
      return no_such_job(db, name)
    end
    return Pages.open(db, { found, not name and db:busy() or nil }, alive, limit)
  end)
  local function read_on(db)
    return pages:read_on(db)
  end
  return pages and function()
    if pages:is_stalled() then
      local has_read, problem = self:transact(false, read_on)
      if not has_read then
        return nil, problem
      end
    end
    return pages:take()
  end,
    message
end

---The same as a list.
---@param name? string
---@param limit integer
---@return evhost.JobRecord[]? records
---@return string? message
function State:history(name, limit)
  local records, next_record, message = {}, self:records(name, limit)
  while next_record do
    local record, problem = next_record()
    if not record then
      return not problem and records or nil, problem
    end
    records[#records + 1] = record
  end
  return nil, message
end

---One record stands for all the occurrences of a pause. The next host to look tells of it.
---@param id integer
---@param row evhost.storage.Row
---@param now integer
---@return any[] records
local function skip_pause(id, row, now)
  local records = {}
  local count, first, last = occurrences.outstanding(row, now - row.offset)
  if first and last then
    -- stylua: ignore
    history.append(records, id, row, "skipped", first, count > 1 and last, count, 0, false, false,
      now, "the job was paused", false)
    row.cursor = last
    rows.add_entry(row, "untold", 0, 0, first, now).ready = row.last
  end
  return records
end

---Pauses or resumes a job, in running hosts too. An attempt in progress goes on.
---@param name string
---@param paused boolean
---@return boolean? changed false if it already was so
---@return string? message
function State:set_paused(name, paused)
  return self:transact(true, function(db, now)
    local found = db:find({ name })
    if #found == 0 then
      return no_such_job(db, name)
    end
    local id, row = found[2], rows.decode(name, found[3])
    if paused == (row.paused ~= 0) then
      return false
    end
    local records = paused and {} or skip_pause(id, row, now)
    row.paused = paused and now or 0
    local data, open = rows.encode(row)
    db:save({}, { id, open, row.updated, data }, records, {})
    return true
  end)
end

return store
