-- While an isolated run reads the script's top level again, none of the script's callbacks may run:
-- the host runs them. Those of evhost's own modules do, or the top level could not use ev.exec.
local ev = require "evhost"
local internal = require "evhost.internal"

local callbacks = {}

local OWN_FOLDER = debug.getinfo(1, "S").source:match "^(.*/)jobs/isolate/"

-- Which argument is the callback.
local POSITIONS = { after = 2, every = 2, watch = 3, watch_path = 2, signal = 2 }

local originals = { spawn = ev.spawn, detach = ev.detach }
for name in pairs(POSITIONS) do
  originals[name] = ev[name]
end

---@param fn any
---@return string
function callbacks.place_of(fn)
  local info = type(fn) == "function" and debug.getinfo(fn, "S")
  return info and ("<%s:%d>"):format(info.short_src, info.linedefined) or "<none>"
end

---Whether the caller of this one's caller is one of evhost's modules.
---@return boolean
local function is_called_by_us()
  if debug.getinfo(2, "t").istailcall then
    return false
  end
  for level = 3, math.maxinteger do
    local frame = debug.getinfo(level, "S")
    if not frame or frame.what ~= "C" then
      return frame ~= nil and frame.source:sub(1, #OWN_FOLDER) == OWN_FOLDER
    end
  end
  return false
end

---Its handle is real, so the run can still reset a timer of the top level.
---@param name string
---@param position integer
local function silence(name, position)
  local real = originals[name]
  ev[name] = function(...)
    local arguments = table.pack(...)
    local fn, results = arguments[position], {}
    if not internal.is_rereading or is_called_by_us() or not internal.is_callable(fn) then
      return real(...)
    end
    arguments[position] = function(...)
      if not internal.is_rereading then
        return fn(...)
      end
      results[1]:cancel()
    end
    results = table.pack(real(table.unpack(arguments, 1, arguments.n)))
    return table.unpack(results, 1, results.n)
  end
end

local gates = setmetatable({}, { __mode = "k" }) ---@type table<evhost.Task, evhost.Channel>

---@param gate evhost.Channel
---@param fn function
---@param ... any
---@return any ...
local function start_late(gate, fn, ...)
  gate:recv()
  return fn(...)
end

---A task that the top level joins is a part of it, and so is the one that declares the job.
---@param name "spawn"|"detach"
---@param declaring string
local function hold_tasks(name, declaring)
  local real = originals[name]
  ev[name] = function(fn, ...)
    if
      not internal.is_rereading
      or is_called_by_us()
      or declaring:find(callbacks.place_of(fn), 1, true)
    then
      return real(fn, ...)
    end
    local gate = ev.channel()
    local task = real(start_late, gate, fn, ...):unref()
    gates[task] = gate
    return task
  end
end

local function start_when_joined()
  local sample <close> = ev.spawn(type)
  local methods = debug.getmetatable(sample).__index
  local join = methods.join
  function methods.join(task, ...)
    if gates[task] then
      gates[task]:close()
    end
    return join(task, ...)
  end
end

---@param declaring string the places of the functions whose tasks may declare the job
function callbacks.withhold(declaring)
  internal.is_rereading = true
  start_when_joined()
  hold_tasks("spawn", declaring)
  hold_tasks("detach", declaring)
  for name, position in pairs(POSITIONS) do
    silence(name, position)
  end
end

---For the run itself. A stand-in that the script has kept passes its calls on from now.
function callbacks.release()
  internal.is_rereading = nil
  for name, real in pairs(originals) do
    ev[name] = real
  end
end

return callbacks
