-- Changes to the values of ev.store.
local Batch = require "evhost.scheduler.batch"
local queries = require "evhost.storage.queries"

---@class evhost.scheduler.ValueRequest
---@field ticket? integer
---@field store string
---@field item string the key
---@field content? string nil to delete it
---@field expected? string|false if given, it is changed only from this; false stands for no value

---@param batch evhost.scheduler.Batch
return function(batch)
  local requests, compared, current, last = batch.requests, {}, {}, {}
  if not requests[1] then
    return
  end
  ---@param value { store: string, item: string }
  local function identify(value)
    return string.pack("s2", value.store) .. value.item
  end
  batch.db:guard(Batch.VALUES)
  for _, request in ipairs(requests) do
    compared[#compared + 1] = request.expected ~= nil and request or nil
  end
  for _, value in ipairs(batch:fetch(queries.value, compared)) do
    current[identify(value)] = value.content
  end
  for _, request in ipairs(requests) do
    local name = identify(request)
    local applies = request.expected == nil or request.expected == (current[name] or false)
    if applies then
      current[name], last[name] = request.content, request
    end
    batch:emit("answer", request.ticket, applies)
  end
  for _, request in pairs(last) do
    batch:write(request.content and queries.save_value or queries.delete_value, request)
  end
end
