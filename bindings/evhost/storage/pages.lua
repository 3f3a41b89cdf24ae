-- Merges the histories of jobs, newest first, with only a page of each in memory.
local history = require "evhost.storage.history"
local rows = require "evhost.storage.row"
local sink = require "evhost.sink"

local RECORDS_IN_MEMORY = 20000
local SMALLEST_PAGE, FIRST_PAGE, LARGEST_PAGE = 4, 32, 1000

---@class (private) evhost.storage.Page
---@field name string
---@field id integer
---@field first integer the number of the job's oldest record
---@field unread integer the number of the newest that has not been read
---@field size integer how many to read next
---@field records evhost.JobRecord[]
---@field at integer
---@field record? evhost.JobRecord the one at `at`

---@class evhost.storage.Pages
---@field private heap evhost.storage.Page[] in order, except for a first page that has run out
---@field private largest integer
---@field private left integer how many more records are wanted
local Pages = {}
Pages.__index = Pages

---@param a evhost.storage.Page
---@param b evhost.storage.Page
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

---Pages grow, so that little is read of the jobs whose records don't make the cut.
---@private
---@param db evhost.storage.Backend
---@param page evhost.storage.Page
---@param records evhost.JobRecord[] what goes before the stored ones
function Pages:read(db, page, records)
  local size = math.min(page.size, self.largest, self.left)
  local oldest = math.max(page.first, page.unread - size + 1)
  local ended = history.read(db, page.name, page.id, page.unread, oldest)
  page.records = table.move(ended, 1, #ended, #records + 1, records)
  page.at, page.record, page.size = 1, records[1], 2 * size
  -- Records are pruned oldest first, so after a gap there is nothing.
  page.unread = #ended > page.unread - oldest and oldest - 1 or 0
end

---@param db evhost.storage.Backend
---@param lists any[][] name, id, data of the jobs, which may come more than once
---@param alive table<integer, evhost.scheduler.Host>
---@param limit integer
---@return evhost.storage.Pages
function Pages.open(db, lists, alive, limit)
  local heap, seen, count = {}, {}, math.max(#lists[1] // 3, 1)
  local largest = math.min(math.max(RECORDS_IN_MEMORY // count, SMALLEST_PAGE), LARGEST_PAGE)
  local self = setmetatable({ heap = heap, largest = largest, left = limit }, Pages)
  for _, found in ipairs(lists) do
    for at = 1, #found, 3 do
      local name, id = found[at], found[at + 1]
      if not seen[id] then
        local row = rows.decode(name, found[at + 2])
        local page = { name = name, id = id, first = row.first, unread = row.last }
        page.size = math.min(limit // count, FIRST_PAGE - 1) + 1
        self:read(db, page, history.running(name, row, alive))
        heap[#heap + 1], seen[id] = page, true
      end
    end
  end
  table.sort(heap, is_newer)
  return self
end

---Whether `read_on` has to come before the next `take`.
---@return boolean
function Pages:is_stalled()
  local page = self.heap[1]
  return self.left > 0 and page ~= nil and not page.record and page.unread >= page.first
end

---@param db evhost.storage.Backend
---@return true
function Pages:read_on(db)
  self:read(db, self.heap[1], {})
  sink(self.heap, is_newer)
  return true
end

---@return evhost.JobRecord?
function Pages:take()
  local page = self.left > 0 and self.heap[1]
  local record = page and page.record
  if not (page and record) then
    return nil
  end
  page.records[page.at], page.at = nil, page.at + 1
  page.record, self.left = page.records[page.at], self.left - 1
  if not self:is_stalled() then
    sink(self.heap, is_newer)
  end
  return record
end

return Pages
