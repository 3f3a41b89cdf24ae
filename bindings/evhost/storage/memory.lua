-- State that ends with the process. This is also the plainest statement of what a back end does.
-- Lists are flat: `find` gives name, id, data, name, id, data, and so on.
local history = require "evhost.storage.history"

---@class evhost.storage.Backend
---@field created boolean whether the state, or this namespace in it, is new
---@field lease? integer microseconds, if hosts are known to be alive by their leases
---@field renew fun(self, host: evhost.scheduler.Host) extends the lease, and stores `host.batch`
---@field all fun(self): any[] name, id, data of every job, by name
---@field latest fun(self, limit: integer): any[] the same, of the jobs with the newest records
---@field [string] any
local Memory = {}
Memory.__index = Memory

local WIDTH = history.WIDTH

---@return evhost.storage.Backend
function Memory.open()
  local empty = { created = true, ids = {}, data = {}, runs = {}, values = {}, members = {} }
  return setmetatable(empty, Memory)
end

---Begins a transaction. One that writes excludes all other writers of the namespace.
---@param _write boolean
---@return integer? now if the store has a clock of its own
function Memory.begin(_, _write) end

function Memory.commit() end

---Ends a transaction that has failed. It raises nothing.
function Memory.abort() end

---@param _untouched? boolean whether to leave the files exactly as they are
function Memory.close(_, _untouched) end

---@return evhost.scheduler.Host[]
function Memory:hosts()
  return self.members
end

---Adds a host, or changes its `awake_since`.
---@param host evhost.scheduler.Host
function Memory:join(host)
  self.members = { { id = host.id, awake_since = host.awake_since, alive = true } }
end

---@param _id integer
function Memory:leave(_id)
  self.members = {}
end

---@param names string[]
---@return any[] found name, id, data
function Memory:find(names)
  local found = {}
  for _, name in ipairs(names) do
    local id = self.ids[name]
    if id then
      table.move({ name, id, self.data[id] }, 1, 3, #found + 1, found)
    end
  end
  return found
end

---Jobs with entries that a vanished host may have left: none, as there is one host.
---@return any[] found name, id, data
function Memory.busy()
  return {}
end

---@param ids integer[]
---@return any[] found id, data
function Memory:load(ids)
  local found = {}
  for i, id in ipairs(ids) do
    found[2 * i - 1], found[2 * i] = id, self.data[id]
  end
  return found
end

---@param count integer
---@return integer[]
function Memory:new_ids(count)
  local ids = {}
  for i = 1, count do
    ids[i] = #self.data + i
  end
  return ids
end

---@param inserts any[] id, open, updated, data, name
---@param updates any[] id, open, updated, data
---@param records any[] as history.lua lays them out
---@param pruned integer[] keys of records to delete, perhaps of those just added
function Memory:save(inserts, updates, records, pruned)
  for at = 1, #inserts, 5 do
    self.data[inserts[at]], self.ids[inserts[at + 4]] = inserts[at + 3], inserts[at]
  end
  for at = 1, #updates, 4 do
    self.data[updates[at]] = updates[at + 3]
  end
  for at = 1, #records, WIDTH do
    self.runs[records[at]] = { table.unpack(records, at, at + WIDTH - 1) }
  end
  for _, key in ipairs(pruned) do
    self.runs[key] = nil
  end
end

---@param keys integer[]
---@return any[] records in the order of their keys, without those that are gone
function Memory:records(keys)
  local found = {}
  for _, key in ipairs(keys) do
    if self.runs[key] then
      table.move(self.runs[key], 1, WIDTH, #found + 1, found)
    end
  end
  return found
end

---@param store string
---@param key string
---@return string?
function Memory:get(store, key)
  return self.values[string.pack("s", store) .. key]
end

---@param store string
---@param key string
---@param value? string
function Memory:set(store, key, value)
  self.values[string.pack("s", store) .. key] = value
end

return Memory
