-- A thread of a pool: makes each call that it is sent, and sends back the outcome.
local thread = require "evhost.thread"

local LONGEST_WAIT_MS = 0x7fffffff
local LARGE_CALL = 1 << 20

-- A second loop would take over the process's signals.
for _, name in ipairs { "evhost", "evhost.internal", "evhost.log" } do
  package.preload[name] = function()
    error(("%s cannot be used by code that ev.offload runs on a thread"):format(name), 0)
  end
end

---@param module string
---@param name string
---@param ... any
---@return any ...
local function call(module, name, ...)
  local library = require(module)
  local fn = type(library) == "table" and library[name]
  if not fn then
    error(("ev.offload: module '%s' has no function '%s'"):format(module, name), 0)
  end
  return fn(...)
end

---@param has_returned boolean
---@param ... any the results, or the error
---@return string
local function pack_outcome(has_returned, ...)
  local is_plain, packed = pcall(thread.pack, "values", has_returned, ...)
  if is_plain then
    return packed
  end
  local problem = has_returned and "ev.offload: a result is not a plain value: " .. packed
  return thread.pack("values", false, problem or tostring((...)))
end

local requests = {}

function requests.search(_, path, cpath)
  package.path, package.cpath = path, cpath
end

---@param port evhost.Port
function requests.call(port, ...)
  port:send { pack_outcome(pcall(call, ...)) }
end

---@param port evhost.Port
---@return boolean is_open
local function serve_next(port)
  local bytes = port:receive(LONGEST_WAIT_MS)
  return bytes ~= nil and thread.dispatch(bytes, requests, port) ~= nil
end

---@param port evhost.Port
return function(port)
  local kept_kb = 0
  while serve_next(port) do
    -- An idle thread allocates nothing, so it would keep a large call's garbage for good.
    if collectgarbage "count" > 2 * kept_kb + LARGE_CALL / 1024 then
      collectgarbage()
      kept_kb = collectgarbage "count"
    end
  end
end
