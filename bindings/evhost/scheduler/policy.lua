-- The options of a job that the store acts on. Packed, so that jobs with equal ones share them.
local hash = require "evhost.storage.hash"

local policies = {}

---Durations are in microseconds.
---@class evhost.scheduler.Policy
---@field zone string
---@field overlap "skip"|"queue"|"allow"|"replace"
---@field catch_up "last"|"all"|"none"
---@field retries integer
---@field backoff integer
---@field max_backoff integer
---@field max_late integer
---@field jitter integer
---@field keep integer
---@field packed string

local encode, decode = require("evhost.thread").layout(
  { "retries", "backoff", "max_backoff", "max_late", "jitter", "keep" },
  { "zone", "overlap", "catch_up" }
)

local known = setmetatable({}, { __mode = "v" })

---@param packed string
---@return evhost.scheduler.Policy
function policies.unpack(packed)
  local policy = known[packed]
  if not policy then
    policy = { packed = packed }
    decode(packed, 0, policy)
    known[packed] = policy
  end
  return policy
end

---The one policy that has these fields.
---@param fields table
---@return evhost.scheduler.Policy
function policies.get(fields)
  return policies.unpack(encode(fields, "", 1))
end

---How long after its occurrences a job starts.
---@param policy evhost.scheduler.Policy
---@param name string
---@return integer
function policies.offset(policy, name)
  return policy.jitter > 0 and hash(name) % policy.jitter or 0
end

return policies
