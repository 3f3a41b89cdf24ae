-- The options of a job that the store acts on. Packed, so that jobs with equal ones share them.
local hash = require "evhost.store.hash"

local policies = {}

---Durations are in microseconds.
---@class evhost.store.Policy
---@field zone string
---@field overlap "skip"|"queue"|"allow"|"replace"
---@field catch_up "last"|"all"|"none"
---@field retries integer
---@field backoff integer
---@field max_backoff integer
---@field max_late integer
---@field jitter integer
---@field keep integer

local LAYOUT = "s4s1s1jjjjjj"

---@param p evhost.store.Policy
---@return string
function policies.pack(p)
  -- stylua: ignore
  return string.pack(LAYOUT, p.zone, p.overlap, p.catch_up, p.retries, p.backoff, p.max_backoff,
    p.max_late, p.jitter, p.keep)
end

local known = setmetatable({}, { __mode = "v" })

---@param packed string
---@return evhost.store.Policy
function policies.unpack(packed)
  local p = known[packed]
  if not p then
    p = {}
    -- stylua: ignore
    p.zone, p.overlap, p.catch_up, p.retries, p.backoff, p.max_backoff, p.max_late, p.jitter,
      p.keep = string.unpack(LAYOUT, packed)
    known[packed] = p
  end
  return p
end

---How long after its occurrences a job starts.
---@param policy evhost.store.Policy
---@param name string
---@return integer
function policies.offset(policy, name)
  return policy.jitter > 0 and hash(name) % policy.jitter or 0
end

return policies
