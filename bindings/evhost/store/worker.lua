-- The store's thread: a ledger behind a port.
local HeadStart = require "evhost.store.head_start"
local Ledger = require "evhost.store.ledger"
local thread = require "evhost.thread"

---@param port evhost.Port
---@param greeting string the packed call that says what to open
return function(port, greeting)
  -- The jobs are many and old, and what a transaction makes dies young.
  collectgarbage("generational", 10, 300)
  local ledger
  local function open(_, location, service)
    ledger = Ledger.new(location, service, thread.clock)
  end
  thread.dispatch(greeting, { open = open })
  local calls = "" ---@type string?
  while calls == "" do
    calls = port:receive(1000)
  end
  local head_start = HeadStart.new(ledger, port)
  while calls do
    port:send(ledger:step(calls))
    calls = head_start:receive()
  end
  ledger:close()
end
