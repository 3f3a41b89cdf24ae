-- Ends what a script's top level has set going, so that one job can run alone.
local ev = require "evhost"

local activity = {}

---What the job may have been given to use stays: children, streams and channels.
function activity.cancel()
  for _, handle in ipairs(ev.handles()) do
    if not tostring(handle):find "^process" then
      handle:cancel()
    end
  end
end

return activity
