-- The store's thread: a ledger behind a port. The first call that it gets says what to open.
local Ledger = require "evhost.store.ledger"
local thread = require "evhost.thread"

---@param port evhost.Port
return function(port)
  collectgarbage("incremental", 150)
  local opening = ""
  while opening == "" do
    opening = port:receive(1000) or nil
  end
  if not opening then
    return
  end
  local ledger
  local function open(_, location, service, calls)
    ledger = Ledger.new(location, service, thread.clock)
    port:send(ledger:step(calls))
  end
  thread.dispatch(opening, { open = open })
  while true do
    local calls = port:receive(ledger:heartbeat() // 1000 + 1)
    if not calls then
      return ledger:close()
    end
    port:send(ledger:step(calls))
  end
end
