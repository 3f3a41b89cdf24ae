-- What ev.store returns: durable values by key.
local ev = require "evhost"
local json = require "evhost.json"
local options = require "evhost.options"

---@class evhost.jobs.Store: evhost.Store
---@field name string
---@field engine fun(): evhost.jobs.Engine
local Store = { __name = "evhost.store" }
Store.__index = Store

Store.MAX_KEY = 1024
local MAX_VALUE = 16 * 1024 * 1024
local KEYS_A_PAGE = 1000

---@param method string
---@param key any
local function check_key(method, key)
  if type(key) ~= "string" or #key > Store.MAX_KEY then
    local message = "store:%s: the key must be a string of up to %d bytes, got %s"
    error(message:format(method, Store.MAX_KEY, type(key) == "string" and #key or type(key)), 3)
  end
end

---@param method string
---@param value any
---@return string?
local function encode(method, value)
  if value == nil then
    return nil
  end
  local is_encoded, text = pcall(json.encode, value)
  if not is_encoded then
    error(("store:%s: cannot store the value: %s"):format(method, text), 3)
  elseif #text > MAX_VALUE then
    error(("store:%s: the value is over the limit of %d MiB"):format(method, MAX_VALUE >> 20), 3)
  end
  return text
end

function Store:get(key, ...)
  options.check_method("store:get", self, Store, ...)
  check_key("get", key)
  local text = self.engine():read { kind = "value", store = self.name, item = key }
  return text and json.decode(text)
end

function Store:set(key, value, ...)
  options.check_method("store:set", self, Store, ...)
  check_key("set", key)
  self.engine():write_value { store = self.name, item = key, content = encode("set", value) }
  return true
end

-- The tasks of one process take turns at a key, or all but one would keep trying again.
local turns = setmetatable({}, { __mode = "v" }) ---@type table<string, evhost.Semaphore>
local holders = setmetatable({}, { __mode = "k" }) ---@type table<evhost.Semaphore, thread>

local Holding = {}

function Holding:__close()
  holders[self.turn] = nil
end

function Store:update(key, fn, ...)
  options.check_method("store:update", self, Store, ...)
  check_key("update", key)
  if type(fn) ~= "function" then
    error("store:update: expected a function, got " .. type(fn), 2)
  end
  local name = string.pack("s2", self.name) .. key
  local turn = turns[name] or ev.semaphore(1)
  turns[name] = turn
  if holders[turn] == coroutine.running() then
    error("store:update: the function of an update cannot update the same key", 2)
  end
  local _ <close> = turn:acquire()
  local _ <close> = setmetatable({ turn = turn }, Holding)
  holders[turn] = coroutine.running()
  while true do
    local engine = self.engine()
    local old = engine:read { kind = "value", store = self.name, item = key }
    local value = fn(old and json.decode(old))
    local change = { store = self.name, item = key, content = encode("update", value) }
    change.expected = old or false
    if engine:write_value(change) then
      return value
    end
  end
end

function Store:keys(prefix, ...)
  options.check_method("store:keys", self, Store, ...)
  prefix = prefix == nil and "" or prefix
  check_key("keys", prefix)
  local page, at, from = {}, 0, prefix ---@type table, integer, string?
  return function()
    if at == #page and from then
      page =
        self.engine():read { kind = "keys", store = self.name, item = from, count = KEYS_A_PAGE }
      at, from = 0, page[KEYS_A_PAGE] and page[KEYS_A_PAGE].item .. "\0"
    end
    local key = page[at + 1] and page[at + 1].item
    if key and key:sub(1, #prefix) == prefix then
      at = at + 1
      return key
    end
    page, at, from = {}, 0, nil
    return nil
  end
end

function Store:__tostring()
  return ("store '%s'"):format(self.name)
end

return Store
