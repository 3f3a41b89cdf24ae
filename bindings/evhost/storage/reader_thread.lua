-- A thread that answers reads on a connection of its own, so that they wait for no write, and hold
-- up neither claims nor the lease. What it cannot answer it hands back, for the scheduler, which
-- knows how to sit out a failure.
local Database = require "evhost.storage.database"
local reads = require "evhost.storage.reads"
local thread = require "evhost.thread"

---@param port evhost.Port
---@param greeting string the packed call that says what to open
return function(port, greeting)
  local db, location, list
  local calls = {}
  function calls.open(_, given)
    location = given
  end
  function calls.read(_, read)
    list[#list + 1] = read
  end
  local function answer()
    if not db then
      db = Database.open(location, "reader")
      if db.file then -- a process's connections share the log's index, even once it is deleted
        db.file:hold_log()
      end
    end
    return reads.answer(db, list)
  end
  local bytes = greeting ---@type string?
  while bytes do
    list = {}
    thread.dispatch(bytes, calls)
    local has_worked, events = pcall(list[1] and answer or table.pack)
    if not has_worked then
      db, events = db and db:close(true), { thread.pack("unread", list) }
    end
    port:send(events)
    bytes = port:receive(3600000)
  end
  if db then
    db:close(true)
  end
end
