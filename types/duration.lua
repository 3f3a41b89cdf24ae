---@meta evhost.duration

---Reads durations, and waits them out, in a thread that has no loop. Not public.
local duration = {}

---@param text string such as "1h30m"
---@return number? seconds
function duration.parse(text) end

---Blocks. A signal may end it early.
---@param seconds number up to an hour
function duration.sleep(seconds) end

return duration
