-- The options of a job that the scheduler acts on. Jobs with equal ones share one table.
local hash = require "evhost.storage.hash"
local thread = require "evhost.thread"

local policies = {}

---Durations are in microseconds.
---@class evhost.scheduler.Policy
---@field zone string
---@field overlap "skip"|"wait"|"queue"|"allow"|"replace"
---@field catch_up "last"|"all"|"none"
---@field retries integer
---@field rescues integer
---@field backoff integer
---@field max_backoff integer
---@field max_late integer
---@field jitter integer
---@field keep integer records of each kind
---@field keep_for integer|false in place of `keep`
---@field concurrency integer
---@field is_exclusive boolean whether `overlap` holds for enqueued runs too
---@field rate integer|false starts in each `per`
---@field per integer|false
---@field locks { [1]: string, [2]: integer }[]|false the name and size of each named limit
---@field has_hooks boolean
---@field packed string

-- stylua: ignore
local FIELDS = {
  "zone", "overlap", "catch_up", "retries", "rescues", "backoff", "max_backoff", "max_late",
  "jitter", "keep", "keep_for", "concurrency", "is_exclusive", "rate", "per", "locks", "has_hooks",
}

local known = setmetatable({}, { __mode = "v" })

local reader = {}

function reader.policy(policy, ...)
  for i, value in ipairs { ... } do
    policy[FIELDS[i]] = value
  end
end

---@param packed string
---@return evhost.scheduler.Policy
function policies.unpack(packed)
  local policy = known[packed]
  if not policy then
    policy = { packed = packed }
    thread.dispatch(packed, reader, policy)
    known[packed] = policy
  end
  return policy
end

local values = {}

---The one policy that has these fields.
---@param fields table
---@return evhost.scheduler.Policy
function policies.get(fields)
  for i = 1, #FIELDS do
    values[i] = fields[FIELDS[i]] or false
  end
  return policies.unpack(thread.pack("policy", table.unpack(values)))
end

---For a job that this host does not declare: it starts nothing, and prunes nothing.
-- stylua: ignore
policies.UNKNOWN = policies.get {
  zone = "UTC", overlap = "skip", catch_up = "last", retries = 0, rescues = 0, backoff = 0,
  max_backoff = 0, max_late = 1 << 60, jitter = 0, keep = 1 << 60, concurrency = 1 << 60,
}

---How long after its occurrences a job starts.
---@param policy evhost.scheduler.Policy
---@param name string
---@return integer
function policies.offset(policy, name)
  return policy.jitter > 0 and hash(name) % policy.jitter or 0
end

return policies
