-- Checks what the calls about runs are given. Each gives its result, or nil and what is wrong.
local json = require "evhost.json"
local options = require "evhost.options"
local sizes = require "evhost.storage.sizes"
local microseconds = require("evhost.scheduler.timetable").microseconds

local arguments = {}

local DURATION = "number|string"
local ENQUEUE_OPTIONS = {
  after = DURATION,
  at = "number|string",
  priority = "number",
  key = "string",
  unique_for = DURATION,
  replace = "boolean",
  lock = "string",
}

local CALL_OPTIONS = { wait = "boolean" }
for name, kind in pairs(ENQUEUE_OPTIONS) do
  CALL_OPTIONS[name] = kind
end

local MOST_PAYLOADS = 1000000
local PRIORITY_RANGE = 1 << 53

---@param what string
---@param value any
---@return string? text nil for nil
---@return string? problem
function arguments.json(what, value)
  if value == nil then
    return nil, nil
  end
  local is_encoded, text = pcall(json.encode, value)
  if not is_encoded then
    return nil, ("%s cannot be stored: %s"):format(what, text)
  elseif #text > sizes.PAYLOAD then
    return nil, ("%s is over the limit of %d MiB as JSON"):format(what, sizes.PAYLOAD >> 20)
  end
  return text, nil
end

---@param what string
---@param value any
---@return integer? microseconds
---@return string? problem
function arguments.duration(what, value)
  local seconds, problem = value, nil
  -- evhost.control gives seconds, from a thread that cannot load the loop's module.
  if not (math.type(value) and value >= 0) then
    seconds, problem = require("evhost.internal").duration(value)
  end
  if not seconds then
    return nil, ("%s: %s"):format(what, problem)
  end
  return microseconds(math.max(seconds, 0)), nil
end

---@param what string
---@param name any
---@return string? name
---@return string? problem
function arguments.name(what, name)
  if sizes.is_name(name) then
    return name, nil
  end
  local got = type(name) ~= "string" and ", got " .. type(name) or ""
  return nil, ("%s must be a string of %s%s"):format(what, sizes.NAME_RULE, got)
end

---@param ref any
---@return integer|string|nil
---@return string? problem
function arguments.ref(ref)
  if type(ref) == "string" then
    return arguments.name("a key", ref)
  end
  local id = math.type(ref) and math.tointeger(ref)
  return id, not id and "expected a run's id or its key, got " .. tostring(ref) or nil
end

---@param at number|string
---@param zone_name? string
---@return integer? microseconds
---@return string? problem
local function time_of(at, zone_name)
  local time, problem = at, nil ---@type any, string?
  if type(at) == "string" then
    local zone, unknown = require("evhost.schedule").zone(zone_name)
    if not zone then
      return nil, unknown
    end
    time, problem = zone:parse(at)
  end
  if time and math.abs(time) < sizes.END_OF_TIME then
    return microseconds(time), nil
  end
  return nil, "option 'at'" .. (problem and ": " .. problem or " is not a Unix time in seconds")
end

---@param given table
---@return string? problem
local function conflict_in(given)
  local priority = given.priority and math.tointeger(given.priority)
  if given.after and given.at then
    return "give only one of the options 'after' and 'at'"
  elseif given.priority and not (priority and math.abs(priority + 0.0) <= PRIORITY_RANGE) then
    return "option 'priority' must be a whole number within 2^53 of 0, got " .. given.priority
  elseif not given.key and (given.replace or given.unique_for) then
    return ("option '%s' needs a 'key'"):format(given.replace and "replace" or "unique_for")
  end
  return given.key and select(2, arguments.name("option 'key'", given.key))
    or given.lock and select(2, arguments.name("option 'lock'", given.lock))
end

---@param given evhost.EnqueueOptions
---@param zone? string for `at`
---@param is_call? boolean
---@return evhost.scheduler.EnqueueOptions?
---@return string? problem
function arguments.options(given, zone, is_call)
  local problem = options.problem(given, is_call and CALL_OPTIONS or ENQUEUE_OPTIONS)
    or conflict_in(given)
  if problem then
    return nil, problem
  end
  local checked = { key = given.key, lock = given.lock, replace = given.replace }
  checked.priority = given.priority and math.tointeger(given.priority)
  if given.at then
    checked.at, problem = time_of(given.at, zone)
  elseif given.after then
    checked.after, problem = arguments.duration("option 'after'", given.after)
  end
  if given.unique_for and not problem then
    checked.unique_for, problem = arguments.duration("option 'unique_for'", given.unique_for)
  end
  return not problem and checked or nil, problem
end

---@param payloads any
---@param given any
---@return integer? count
---@return string? problem
function arguments.count_payloads(payloads, given)
  if type(payloads) ~= "table" then
    return nil, "expected a list of payloads, got " .. type(payloads)
  elseif type(given) == "table" and given.key then
    return nil, "option 'key' is for one run, and cannot be given to many"
  end
  local count = 0
  for _ in pairs(payloads) do
    count = count + 1
    if payloads[count] == nil then
      return nil, "the payloads must be a list, with no holes and no other fields"
    end
  end
  return count, count > MOST_PAYLOADS and ("over %d payloads at once"):format(MOST_PAYLOADS) or nil
end

---@param payloads any[]
---@param count integer
---@param given? evhost.EnqueueOptions
---@param zone? string
---@return evhost.scheduler.Message?
---@return string? problem
function arguments.enqueue(payloads, count, given, zone)
  local message, texts, problem = { kind = "enqueue" }, {}, nil
  if given ~= nil then
    message.options, problem = arguments.options(given, zone)
  end
  for i = 1, problem and 0 or count do
    local text
    text, problem = arguments.json("the payload", payloads[i])
    if problem then
      return nil, count > 1 and ("item %d: %s"):format(i, problem) or problem
    end
    texts[i] = text or false
  end
  message.payloads = texts
  return not problem and message or nil, problem
end

---@param ref any
---@param name any
---@param value any
---@return evhost.scheduler.Message?
---@return string? problem
function arguments.send(ref, name, value)
  local checked, bad_ref = arguments.ref(ref)
  local _, bad_name = arguments.name("the name", name)
  local text, bad_value = arguments.json("the value", value)
  local problem = bad_ref or bad_name or bad_value
  if not (problem or text) then
    problem = "the value must not be nil, which `run:receive` gives for a timeout"
  end
  return not problem and { kind = "send", ref = checked, names = { name }, value = text } or nil,
    problem
end

return arguments
