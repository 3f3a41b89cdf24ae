-- For an operation written in Lua that may not need to wait. Like any wait, a call of this raises
-- a cancellation, and gives the loop a turn each millisecond.
local closed = require("evhost").channel()
closed:close()

return function()
  closed:recv()
end
