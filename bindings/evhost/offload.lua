-- ev.offload: calls a module's function on a thread.
local Pool = require "evhost.offload.pool"
local wire = require "evhost.process.wire"

local offload = {}

local THREADS = 16

---@param has_returned boolean
---@param ... any
---@return any ...
local function deliver(has_returned, ...)
  if not has_returned then
    error(..., 0)
  end
  return ...
end

---A function like ev.offload, with a pool of its own.
---@param threads integer
---@return fun(module: string, name: string, ...): ...
function offload.new(threads)
  local pool = Pool.new(threads)
  return function(module, name, ...)
    if type(module) ~= "string" or type(name) ~= "string" then
      local message = "ev.offload: expected the names of a module and a function, got %s and %s"
      error(message:format(type(module), type(name)), 2)
    end
    local is_plain, request = pcall(Pool.request, module, name, ...)
    if not is_plain then
      error("ev.offload: an argument is not a plain value: " .. request, 2)
    end
    local answer, problem = pool:run(request)
    if not answer then
      error("ev.offload: " .. problem, 2)
    end
    return deliver(wire.unpack(answer))
  end
end

offload.offload = offload.new(THREADS)

return offload
