-- Tasks that are ready together run with nothing between them, so a thousand that each start a
-- request or a child would hold timers up. Passing here one by one makes them a chain, which the
-- loop interrupts every millisecond.
local ev = require "evhost"

local turnstile = ev.semaphore(1)

---It always waits, so code that is cancelled, or cannot wait, gets no further.
return function()
  local _ <close> = turnstile:acquire()
  ev.sleep(0)
end
