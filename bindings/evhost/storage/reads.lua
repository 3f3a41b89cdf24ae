-- The reads that a script asks for. All that have piled up share one transaction.
local history = require "evhost.storage.history"
local queries = require "evhost.storage.queries"
local pack = require("evhost.thread").pack

local reads = {}

---Which fields it has depends on its kind.
---@class evhost.storage.Read
---@field kind "value"|"keys"|"history"|"run"|"health"
---@field ticket? integer
---@field store? string
---@field item? string the key, or the first one to list
---@field name? string a job's
---@field ref? integer|string
---@field count? integer

---@param db evhost.storage.Database
---@param list evhost.storage.Read[]
---@param now? integer for a database with no clock of its own, if not this machine's
---@return string[] events
function reads.answer(db, list, now)
  local events, wanted, values, has_others = {}, {}, {}, false
  for _, read in ipairs(list) do
    wanted[#wanted + 1] = read.kind == "value" and read or nil
    has_others = has_others or read.kind ~= "value"
  end
  db:check_place()
  if has_others then
    db:begin(false)
    now = not db.lease and now or db:now()
  end
  for _, found in ipairs(db:fetch(queries.value, wanted)) do
    values[string.pack("s2", found.store) .. found.item] = found.content
  end
  for i, read in ipairs(list) do
    local answer
    if read.kind == "value" then
      answer = values[string.pack("s2", read.store) .. read.item]
    elseif read.kind == "keys" then
      answer = db:fetch(queries.value_keys, { read })
    elseif read.kind == "history" then
      answer = history.of_job(db, now --[[@as integer]], read.name, read.count)
    elseif read.kind == "health" then
      answer = require("evhost.control.health").read(db, now --[[@as integer]])
    else
      answer = history.details(db, read.name, read.ref)
    end
    events[i] = pack("answer", read.ticket, answer)
  end
  if has_others then
    db:commit()
  end
  return events
end

return reads
