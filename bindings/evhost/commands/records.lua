-- Reads a long history a page of each job at a time, and merges the pages. Each read is a short
-- transaction, so a pager that stands still holds nothing in the database.
local history = require "evhost.store.history"
local rows = require "evhost.store.row"
local sink = require "evhost.commands.sink"
local state = require "evhost.commands.state"

local RECORDS_IN_MEMORY, SMALLEST_PAGE, LARGEST_PAGE = 20000, 4, 1000

---@class (private) evhost.commands.Pages
---@field name string
---@field id integer
---@field first integer the number of the job's oldest record
---@field unread integer the number of the newest that has not been read
---@field page evhost.JobRecord[]
---@field at integer
---@field record? evhost.JobRecord the one at `at`

---@param a evhost.commands.Pages
---@param b evhost.commands.Pages
---@return boolean
local function is_newer(a, b)
  local x, y = a.record, b.record
  if not (x and y) then
    return x ~= nil
  elseif x.finished ~= y.finished then
    return (x.finished or math.huge) > (y.finished or math.huge)
  end
  return x.due > y.due or x.due == y.due and a.name < b.name
end

---@param db evhost.store.Backend
---@param job evhost.commands.Pages
---@param size integer
---@param page evhost.JobRecord[] what goes before the stored records
local function read_page(db, job, size, page)
  local oldest = math.max(job.first, job.unread - size + 1)
  local ended = history.read(db, job.name, job.id, job.unread, oldest)
  table.move(ended, 1, #ended, #page + 1, page)
  job.page, job.at, job.record, job.unread = page, 1, page[1], oldest - 1
end

---@param opened evhost.State
---@param work fun(db: evhost.store.Backend, now: integer, alive: table)
local function transact(opened, work)
  local _, problem = opened:transact(false, work) ---@diagnostic disable-line: invisible
  state.expect(not problem or nil, problem)
end

---An iterator over the records of one job or of all, newest first.
---@param opened evhost.State
---@param name? string
---@return fun(): evhost.JobRecord?
return function(opened, name)
  state.expect(opened:history(name, 1)) -- which names a mistyped job
  local heap, size = {}, 0
  transact(opened, function(db, _, alive)
    local found = name and db:find { name } or db:all()
    size = RECORDS_IN_MEMORY // math.max(#found // 3, 1)
    size = math.min(math.max(size, SMALLEST_PAGE), LARGEST_PAGE)
    for at = 1, #found, 3 do
      local row = rows.decode(found[at + 2])
      local job = { name = found[at], id = found[at + 1], first = row.first, unread = row.last }
      read_page(db, job, size, history.running(job.name, row, alive))
      heap[#heap + 1] = job
    end
  end)
  table.sort(heap, is_newer)

  return function()
    local job = heap[1]
    local record = job and job.record
    if not record then
      return nil
    end
    job.page[job.at], job.at = nil, job.at + 1
    job.record = job.page[job.at]
    if not job.record and job.unread >= job.first then
      transact(opened, function(db)
        read_page(db, job, size, {})
      end)
    end
    sink(heap, is_newer)
    return record
  end
end
