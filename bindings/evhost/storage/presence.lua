-- What the list of hosts says to a reader: who is there, and what has become of a job's declarer.
local queries = require "evhost.storage.queries"
local seconds = require("evhost.scheduler.timetable").seconds

local presence = {}

---@class evhost.storage.Presence
---@field now integer
---@field by_id table<integer, evhost.scheduler.Host> those that have ended too
---@field alive table<integer, evhost.scheduler.Host>
---@field has_service boolean whether any host schedules
---@field last_service? evhost.scheduler.Host the newest that has ever scheduled
---@field verdicts table<integer, "removed"|"orphaned"|false> by declarer

---@param db evhost.storage.Database
---@param now integer
---@return evhost.storage.Presence
function presence.read(db, now)
  local view = { now = now, by_id = {}, alive = {}, has_service = false, verdicts = {} }
  for _, host in ipairs(db:fetch(queries.hosts)) do
    view.by_id[host.id] = host
    if not host.ended and db:is_alive(host, now) then
      view.alive[host.id] = host
      view.has_service = view.has_service or host.scheduling_since ~= nil
    end
    if host.is_service and host.started >= (view.last_service or host).started then
      view.last_service = host
    end
  end
  return view
end

---@class evhost.HostStatus
---@field id string
---@field name string
---@field pid integer
---@field machine string
---@field started number
---@field alive boolean
---@field scheduling boolean false for `evhost run`, and for a host that is shutting down
---@field ended? number
---@field outcome? "left"|"died"

---@param view evhost.storage.Presence
---@param host evhost.scheduler.Host
---@return evhost.HostStatus
function presence.describe(view, host)
  local is_alive = view.alive[host.id] ~= nil
  -- stylua: ignore
  return {
    id = tostring(host.id), name = host.name, pid = host.pid, machine = host.machine,
    started = seconds(host.started), alive = is_alive, ended = host.ended and seconds(host.ended),
    scheduling = is_alive and host.scheduling_since ~= nil,
    outcome = not is_alive and (host.outcome or "died") or nil,
  }
end

---The service's last host, if that was killed or failed, and none has taken its place.
---@param view evhost.storage.Presence
---@return evhost.scheduler.Host?
function presence.dead_service(view)
  local last = nil ---@type evhost.scheduler.Host?
  for _, host in pairs(view.by_id) do
    if host.is_service and (not last or (host.ended or view.now) > (last.ended or view.now)) then
      last = host
    end
  end
  local has_died = last and not view.alive[last.id] and last.outcome ~= "left"
  return has_died and not view.has_service and last or nil
end

---Whether `newer` is the same service as `old`, started again or deployed in its place.
---@param newer evhost.scheduler.Host
---@param old evhost.scheduler.Host
---@return boolean
local function succeeds(newer, old)
  if not newer.is_service or newer.started <= old.started then
    return false
  elseif old.script and newer.script and old.script ~= newer.script then
    return false
  end
  local last_seen = old.ended or old.renewed or math.maxinteger
  return old.outcome == "left" or newer.name == old.name and newer.started >= last_seen
end

---@param view evhost.storage.Presence
---@param declarer evhost.scheduler.Host
---@return "removed"|"orphaned"|false
local function judge(view, declarer)
  for _, host in pairs(view.by_id) do
    if succeeds(host, declarer) then
      return "removed"
    end
  end
  return view.has_service and "orphaned"
end

---Why no host declares a job: it has left the script, or the service goes on without the one host
---that had it. Neither holds while the whole service is merely down.
---@param view evhost.storage.Presence
---@param row evhost.storage.JobRow
---@return "removed"|"orphaned"|nil
function presence.absence(view, row)
  local declarer = view.by_id[row.host]
  if row.host == 0 then
    return "removed"
  elseif not declarer or view.alive[row.host] then
    return nil
  elseif view.verdicts[row.host] == nil then
    view.verdicts[row.host] = judge(view, declarer)
  end
  return view.verdicts[row.host] or nil
end

return presence
