-- How far a long command has come, on one line of a terminal. Elsewhere it says nothing.
local terminal = require "evhost.terminal"
local thread = require "evhost.thread"

local progress = {}

-- Microseconds. A quick command shows nothing.
local INTERVAL = 100000
local WIDTH = 24

---@param label string
---@return { update: fun(done: integer, total: integer?), clear: fun() }
function progress.new(label)
  local is_wanted, is_shown = terminal.is_error() and os.getenv "TERM" ~= "dumb", false
  local _, last = thread.clock()
  local self = {}
  function self.update(done, total)
    local _, now = thread.clock()
    if not is_wanted or now - last < INTERVAL then
      return
    end
    local filled = total and math.min(WIDTH * done // math.max(total, 1), WIDTH)
    local bar = filled and ("#"):rep(filled) .. ("-"):rep(WIDTH - filled)
    local text = bar and ("[%s] %d of %d"):format(bar, done, total) or done
    io.stderr:write(("\r%s: %s\27[K"):format(label, text))
    last, is_shown = now, true
  end
  function self.clear()
    io.stderr:write(is_shown and "\r\27[K" or "")
    is_shown = false
  end
  return self
end

return progress
