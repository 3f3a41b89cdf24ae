-- What ev.store returns: durable values by key.
local json = require "evhost.json"

---@class evhost.jobs.Store: evhost.Store
---@field name string
---@field engine fun(): evhost.jobs.Engine
local Store = { __name = "evhost.store" }
Store.__index = Store

Store.MAX_KEY = 1024
local MAX_VALUE = 16 * 1024 * 1024

---@param self any
---@param method string
---@param key any
local function check(self, method, key)
  if getmetatable(self) ~= Store then
    error(("call it as store:%s(...), with a colon"):format(method), 3)
  elseif type(key) ~= "string" or #key > Store.MAX_KEY then
    local message = "store:%s: the key must be a string of up to %d bytes, got %s"
    error(message:format(method, Store.MAX_KEY, type(key) == "string" and #key or type(key)), 3)
  end
end

function Store:get(key)
  check(self, "get", key)
  local text = self.engine():ask("get", self.name, key)
  return text and json.decode(text)
end

function Store:set(key, value)
  check(self, "set", key)
  local text
  if value ~= nil then
    local encoded, result = pcall(json.encode, value)
    if not encoded then
      error("store:set: cannot store the value: " .. tostring(result), 2)
    elseif #result > MAX_VALUE then
      error(("store:set: the value is over the limit of %d MiB"):format(MAX_VALUE >> 20), 2)
    end
    text = result
  end
  self.engine():ask("set", self.name, key, text)
  return true
end

function Store:__tostring()
  return ("store '%s'"):format(self.name)
end

return Store
