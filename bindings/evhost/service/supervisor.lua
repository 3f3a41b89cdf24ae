-- The supervisor never runs the script. It starts a generation of workers, replaces it with another
-- at each reload, and stops them all in the end.
local Slot = require "evhost.service.slot"
local ev = require "evhost"
local internal = require "evhost.internal"
local log = require "evhost.log"
local shared = require "evhost.service.shared"
local systemd = require "evhost.service.systemd"
local watch = require "evhost.service.watch"

local settings = internal.settings

local supervisor = {}

local RELOAD_PATIENCE = 60
local OVERTAKEN_AFTER = 5 -- a reload that takes longer gives way to the next
local LATE_LISTEN = 60 -- how long a top level that is not through has to take over the sockets

---@alias evhost.service.Generation evhost.service.Slot[]

local slots = {} ---@type table<evhost.service.Slot, true> of every generation, until they are over
local changes = ev.channel()
local wants_reload = false

local function wake()
  changes:close()
end

---@param patience number
local function await_change(patience)
  changes = ev.channel()
  ev.timeout(patience, changes.recv, changes)
  for slot in pairs(slots) do
    slots[slot] = not slot.is_over or nil
  end
end

---@param generation evhost.service.Generation
---@param field string
---@return boolean
local function all(generation, field)
  for _, slot in ipairs(generation) do
    if not slot[field] then
      return false
    end
  end
  return true
end

---@param is_reload boolean
---@return evhost.service.Generation
local function launch(is_reload)
  local generation = {}
  for id = 1, settings.workers do
    generation[id] = Slot.start(id, is_reload, wake)
    slots[generation[id]] = true
  end
  return generation
end

---@param generation evhost.service.Generation
---@param patience number
---@return string? failure
---@return integer? code nil if the workers are stuck
local function await_start(generation, patience)
  local began = ev.now()
  while not all(generation, "has_started") and not internal.is_exiting() do
    for _, slot in ipairs(generation) do
      if slot.failure then
        return slot.failure, slot.code
      end
    end
    local limit = wants_reload and patience < math.huge and OVERTAKEN_AFTER or patience
    if ev.now() >= began + limit then
      return ("the new workers were not ready after %d s"):format(limit)
    end
    await_change(began + limit - ev.now())
  end
  return nil
end

---@param generation evhost.service.Generation
local function release(generation)
  for _, slot in ipairs(generation) do
    shared.release(slot)
  end
end

---@return string
local function headcount()
  return settings.workers == 1 and "1 worker" or settings.workers .. " workers"
end

---@param old evhost.service.Generation
---@return evhost.service.Generation serving
local function reload(old)
  log.info "reloading"
  systemd.reloading()
  local new = launch(true)
  local failure, code = await_start(new, RELOAD_PATIENCE)
  if internal.is_exiting() then
    return old
  end
  local leaving = failure and new or old
  for _, slot in ipairs(leaving) do
    slot:retire()
    if failure and not code and not slot.has_started then
      slot:signal "SIGKILL"
    end
  end
  ev.after((failure or all(new, "is_loaded")) and 0 or LATE_LISTEN, release, leaving):unref()
  if failure then
    log.error(("reload failed: %s; the old workers go on"):format(failure))
    systemd.ready(("%s on the old script; reload failed: %s"):format(headcount(), failure))
    return old
  end
  watch.keep_only { supervisor, table.unpack(new) }
  log.info(("reloaded: %s ready"):format(headcount()))
  systemd.ready(headcount())
  return new
end

local function supervise()
  local serving = launch(false)
  local failure, code = await_start(serving, math.huge)
  if failure then
    log.error("cannot start: " .. failure)
    return ev.exit(code)
  elseif internal.is_exiting() then
    return
  end
  log.info(headcount() .. " ready", { pid = ev.pid() })
  systemd.ready(headcount())
  while not internal.is_exiting() do
    if wants_reload then
      wants_reload = false
      serving = reload(serving)
    elseif next(slots) or settings.watch then
      await_change(math.huge)
    else
      ev.exit(0)
    end
  end
end

local function stop()
  systemd.stopping()
  shared.close_sockets()
  local stopping = {}
  for slot in pairs(slots) do
    slot:leave()
    slot:signal(settings.stop_signal() or "SIGTERM")
    stopping[#stopping + 1] = slot
  end
  for _, slot in ipairs(stopping) do
    slot.task:join()
    if (slot.code or 0) < 128 then -- the rest is what the signal did
      ev.exit(slot.code)
    end
  end
  shared.close_sockets() -- those of workers that were still starting
  shared.remove_scratch()
end

local function request_reload()
  wants_reload = true
  wake()
end

---@param name string
local function pass_on(name)
  for slot in pairs(slots) do
    if slot.has_started then -- or it might not be listening yet
      slot:signal(name)
    end
  end
end

function supervisor.start()
  ev.signal("SIGHUP", request_reload)
  ev.signal("SIGUSR1", pass_on)
  ev.signal("SIGUSR2", settings.crontab and request_reload or pass_on)
  watch.on_change = request_reload
  local problem = settings.watch and watch.add(supervisor, settings.script)
  if problem then
    log.error(problem)
    return ev.exit(1)
  end
  internal.on_drain(stop)
  ev.spawn(supervise)
end

return supervisor
