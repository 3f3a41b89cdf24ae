-- The store's thread: a scheduler behind a port.
local HeadStart = require "evhost.scheduler.head_start"
local Scheduler = require "evhost.scheduler"
local thread = require "evhost.thread"

---@param port evhost.Port
---@param greeting string the packed call that says what to open
return function(port, greeting)
  -- The jobs are many and old, and what a transaction makes dies young.
  collectgarbage("generational", 10, 300)
  local scheduler
  local function open(_, location, service)
    scheduler = Scheduler.new(location, service, thread.clock)
  end
  thread.dispatch(greeting, { open = open })
  local calls = "" ---@type string?
  while calls == "" do
    calls = port:receive(1000)
  end
  local head_start = HeadStart.new(scheduler, port)
  while calls do
    port:send(scheduler:step(calls))
    calls = head_start:receive()
  end
  scheduler:close()
end
