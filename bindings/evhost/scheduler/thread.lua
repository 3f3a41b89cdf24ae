-- The scheduler's thread: a scheduler behind a port.
local Scheduler = require "evhost.scheduler"
local thread = require "evhost.thread"

---@param port evhost.Port
---@param greeting string the packed call that says what to open
return function(port, greeting)
  -- The jobs are many and old, and what a transaction makes dies young.
  collectgarbage("generational", 10, 300)
  local scheduler
  local function open(_, settings)
    scheduler = Scheduler.new(settings, thread.clock)
  end
  thread.dispatch(greeting, { open = open })
  function scheduler.on_progress()
    local _, steady = thread.clock()
    port:send { scheduler.db.lease and thread.pack("lease", steady + scheduler.db.lease * 4 // 5) }
  end
  local calls, is_woken = "", false ---@type string?, boolean?
  while calls == "" do
    calls = port:receive(1000)
  end
  while calls do
    port:send(scheduler:step(calls, is_woken))
    local fd, has_news = scheduler:rest()
    calls, is_woken = port:receive(has_news and 0 or scheduler:heartbeat() // 1000 + 1, fd)
  end
  scheduler:close()
end
