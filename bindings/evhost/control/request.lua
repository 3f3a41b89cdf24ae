-- Checks a request, whose fields may all be text, as those of a URL or a command line are.
local duration = require "evhost.duration"
local errors = require "evhost.storage.errors"
local json = require "evhost.json"
local options = require "evhost.options"
local search = require "evhost.storage.search"
local sizes = require "evhost.storage.sizes"

local MOST_PAYLOADS, MOST_LANES = 1000000, 100

---@alias evhost.control.Reader fun(value: any): any, string? the value, or nil and what is wrong

---@param value any
---@return string
local function got(value)
  return type(value) == "string" and (", got '%s'"):format(value:sub(1, 80))
    or ", got " .. (type(value) == "table" and "a table" or tostring(value))
end

---@type evhost.control.Reader
local function text(value)
  return sizes.is_name(value) and value or nil, "must be " .. sizes.NAME_RULE
end

---@param least integer
---@return evhost.control.Reader
local function whole(least)
  return function(value)
    local number = math.tointeger(type(value) == "string" and value:match "^%-?%d+$" or value)
    local rule = least >= 0 and " from " .. least or ""
    return number and number >= least and number or nil,
      "must be a whole number" .. rule .. got(value)
  end
end

---@type evhost.control.Reader
local function period(value)
  local seconds = type(value) == "string" and duration.parse(value) or value
  local is_usable = math.type(seconds) and seconds >= 0 and seconds < sizes.END_OF_TIME
  return is_usable and seconds or nil, "must be a duration such as 90s or 1h30m" .. got(value)
end

---Text is read later, in the job's zone.
---@type evhost.control.Reader
local function moment(value)
  local is_usable = math.type(value) and math.abs(value) < sizes.END_OF_TIME or sizes.is_name(value)
  return is_usable and value or nil, "must be a time" .. got(value)
end

local FLAGS = { [true] = true, ["true"] = true, ["1"] = true }
FLAGS[false], FLAGS["false"], FLAGS["0"] = false, false, false

---@type evhost.control.Reader
local function flag(value)
  return FLAGS[value], "must be true or false" .. got(value)
end

---@type evhost.control.Reader
local function document(value)
  if type(value) ~= "string" then
    return nil, "must be JSON text" .. got(value)
  elseif #value > sizes.PAYLOAD then
    return nil, ("is over the limit of %d MiB"):format(sizes.PAYLOAD >> 20)
  end
  local is_json, problem = pcall(json.decode, value)
  -- The decoder passes over a byte-order mark, but a command that gets the text might not.
  return is_json and value:gsub("^\xef\xbb\xbf", "") or nil,
    not is_json and ("is not JSON (%s)"):format(problem) or nil
end

---@param read evhost.control.Reader
---@param most integer
---@return evhost.control.Reader
local function list_of(read, most)
  return function(list)
    if type(list) ~= "table" or #list > most then
      return nil, ("must be a list of at most %d"):format(most)
    end
    for i, item in ipairs(list) do
      local value, problem = read(item)
      if value == nil then
        return nil, ("has an item, number %d, that %s"):format(i, problem)
      end
    end
    return list
  end
end

---@param choices table<string, any>
---@return evhost.control.Reader
local function one_of(choices)
  return function(value)
    if choices[value] then
      return value
    end
    return nil, ("cannot be '%s' (%s)"):format(value, options.suggest(value, choices))
  end
end

-- Any other field is `text`.
-- stylua: ignore
local READERS = {
  id = whole(1), attempt = whole(1), limit = whole(1), offset = whole(0), position = whole(0),
  priority = whole(math.mininteger),
  after = period, unique_for = period, duration = period, max_age = period, wait = period,
  span = period,
  at = moment, from = moment, to = moment, since = moment, before = moment,
  all = flag, failed = flag, force = flag, replace = flag, dry_run = flag, tasks = flag,
  awaited = flag, payload = document, value = document,
  payloads = list_of(document, MOST_PAYLOADS), jobs = list_of(text, MOST_LANES),
  status = one_of(search.STATUSES),
  health = one_of { bad = 1, paused = 1, removed = 1, ok = 1, running = 1, waiting = 1 },
}

---@param given table
---@param fields string
---@param is_action boolean for a query, an empty field is no field, as in a form
---@return table request
return function(given, fields, is_action)
  local known, request = {}, {}
  for name, mark in fields:gmatch "([%l_]+)(!?)" do
    local value, problem = given[name], mark == "!" and "is needed" or nil
    if value ~= nil and (is_action or value ~= "") then
      request[name], problem = (READERS[name] or text)(value)
    end
    if request[name] == nil and problem then
      errors.raise("invalid", "'%s' %s", name, problem)
    end
    known[name] = true
  end
  for name in pairs(given) do
    if not known[name] then
      errors.raise("invalid", "unknown field '%s' (%s)", name, options.suggest(name, known))
    end
  end
  return request
end
