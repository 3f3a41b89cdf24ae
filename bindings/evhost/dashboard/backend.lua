-- Asks evhost.control on threads. Pages that refresh themselves share their answers and two
-- threads, which rest between calls, so that any number of pages takes a fixed part of one core.
local background = require "evhost.service.background"
local ev = require "evhost"
local locate = require "evhost.dashboard.locate"
local offload = require "evhost.offload"

local REST = 3 -- times as long as the call took
local LONGEST_REST = 1

---@alias evhost.dashboard.Form "table"|"json"|"json with texts"

---@class evhost.dashboard.SharedAnswer
---@field began? number
---@field task? evhost.Task

---@alias evhost.dashboard.Pool "queries"|"actions"|"searches"|"lookups"

---@class evhost.dashboard.Backend
---@field pools table<evhost.dashboard.Pool, function>
---@field shared table<string, evhost.dashboard.SharedAnswer>
---@field paces table<evhost.dashboard.Pool, { turn: evhost.Semaphore, rest_until: number }>
local Backend = {}
Backend.__index = Backend

---@return evhost.dashboard.Backend
function Backend.new()
  -- An action has a thread to itself, so that a stop never queues behind searches.
  local pools, paces = { queries = offload.new(2), actions = offload.new(1) }, {}
  for _, name in ipairs { "searches", "lookups" } do
    pools[name], paces[name] = offload.new(1), { turn = ev.semaphore(1), rest_until = 0 }
  end
  return setmetatable({ pools = pools, paces = paces, shared = {} }, Backend)
end

---@param pool evhost.dashboard.Pool
---@param name string
---@param request table
---@param form evhost.dashboard.Form
---@return any answer
---@return string? message
---@return string? kind
function Backend:call(pool, name, request, form)
  local location, problem = locate()
  if not location then
    return nil, problem, "refused"
  end
  return self.pools[pool]("evhost.dashboard.thread", "call", location, name, request, form)
end

---@param self evhost.dashboard.Backend
---@param key string
---@param shared evhost.dashboard.SharedAnswer
local function forget(self, key, shared)
  if self.shared[key] == shared then
    self.shared[key] = nil
  end
end

---@param self evhost.dashboard.Backend
---@param shared evhost.dashboard.SharedAnswer
---@param key string
---@param max_age number
---@param name string
---@param request table
---@param form evhost.dashboard.Form
---@return table outcome of `pcall`, as an error in this task would end the host
local function refresh(self, shared, key, max_age, name, request, form)
  -- Live output must not wait for the queries that pass over every job or many runs.
  local is_search = name == "jobs" or name == "timeline" or request.text or request.host
  local pool = is_search and "searches" or "lookups"
  local pace = self.paces[pool]
  local _ <close> = pace.turn:acquire()
  ev.sleep(math.max(pace.rest_until - ev.now(), 0))
  shared.began = ev.now()
  local outcome = { pcall(self.call, self, pool, name, request, form) }
  pace.rest_until = ev.now() + math.min(REST * (ev.now() - shared.began), LONGEST_REST)
  background(ev.after, max_age, forget, self, key, shared)
  return outcome
end

---@param name string
---@param request table of texts, numbers, and lists of texts
---@param form evhost.dashboard.Form
---@return string
local function key_of(name, request, form)
  local parts = {}
  for field, value in pairs(request) do
    for i, item in ipairs(type(value) == "table" and value or { value }) do
      parts[#parts + 1] = ("%q %d %q"):format(field, i, item)
    end
  end
  table.sort(parts)
  return ("%s, %s: %s"):format(name, form, table.concat(parts, " "))
end

---A query whose answer may be from a call that began up to `max_age` seconds ago.
---@param max_age number
---@param name string
---@param request table
---@param form evhost.dashboard.Form
---@return any answer which others share, so it must not be changed
---@return string? message
---@return string? kind
function Backend:refresh(max_age, name, request, form)
  local key = key_of(name, request, form)
  local shared = self.shared[key]
  if not shared or shared.began and shared.began < ev.now() - max_age then
    shared = {}
    self.shared[key] = shared
    shared.task =
      background(ev.spawn, refresh, self, shared, key, max_age, name, request, form):ref()
  end
  local outcome = shared.task:join()
  if not outcome[1] then
    error(outcome[2], 0)
  end
  return outcome[2], outcome[3], outcome[4]
end

return Backend
