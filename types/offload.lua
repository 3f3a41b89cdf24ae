---@meta

---@class evhost
local ev = {}

---Calls `require(module)[name](...)` on a thread, and returns its results or raises its error.
---Cancelling ends the wait, not the call.
---@param module string
---@param name string
---@param ... any nil, booleans, numbers, strings, and tables of them
---@return any ...
function ev.offload(module, name, ...) end
