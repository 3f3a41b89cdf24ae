local internal = require "evhost.internal"

---Makes a handle that the script cannot see, that no run owns, and that keeps nothing alive.
---@generic T
---@param make fun(...): T
---@param ... any
---@return T
return function(make, ...)
  return internal.hide(internal.detached(make, ...)):unref()
end
