---@meta evhost.duration

---Reads durations in a thread, where the loop's module cannot be loaded. Not public.
local duration = {}

---@param text string such as "1h30m"
---@return number? seconds
function duration.parse(text) end

return duration
