-- What the random program has made so far, and the ways in which it takes a step.
local ev = require "evhost"

local world = { steps = {}, rare_steps = {}, steps_left = 0, bodies = 0 }

local MOST_KEPT, MOST_BODIES, DEEPEST = 12, 300, 6
local kept = {}

local EXPECTED = {
  "on purpose",
  "cannot wait inside",
  "is closed",
  "was closed",
  "group has ended",
  "cannot join itself",
  "killed by SIGTERM",
  "has been cancelled",
  "cannot be called from a task",
  "not open for",
  "connection reset",
  "too many open files",
  "Too many open files",
}

-- Exits, since an error could be caught and taken for an expected one.
function world.check(holds, fault)
  if not holds then
    io.stderr:write(debug.traceback(tostring(fault)), "\n")
    os.exit(3)
  end
end

-- Without memory anything may fail, so long as nothing crashes.
local is_famine = os.getenv("FAMINE")

function world.expect(err, traceback)
  if is_famine or ev.cancelled(err) then
    return
  end
  for _, text in ipairs(EXPECTED) do
    if tostring(err):find(text, 1, true) then
      return
    end
  end
  world.check(false, ("unexpected error: %s\n%s"):format(err, traceback))
end

function world.tolerate(fn, ...)
  local ok, err = pcall(fn, ...)
  if not ok then
    world.expect(err)
  end
end

function world.one_of(...)
  return (select(math.random(select("#", ...)), ...))
end

function world.delay()
  return world.one_of(0, -1, 1e-6, 0.001, "2ms", math.random() / 200)
end

-- What this pushes out is left to the collector.
function world.keep(kind, object)
  kept[kind] = kept[kind] or {}
  kept[kind][math.random(math.min(#kept[kind] + 1, MOST_KEPT))] = object
  return object
end

-- A step on one of the kept objects, if there is any.
function world.with(kind, step)
  return function()
    local objects = kept[kind]
    if objects and objects[1] then
      step(objects[math.random(#objects)])
    end
  end
end

function world.on_close(fn)
  return setmetatable({}, { __close = fn })
end

function world.step()
  if world.steps_left > 0 then
    world.steps_left = world.steps_left - 1
    local steps = math.random(100) == 1 and world.rare_steps or world.steps
    steps[math.random(#steps)]()
  end
end

local depths = setmetatable({}, { __mode = "k" })

local function some_steps()
  local _ <close> = math.random(8) == 1 and world.on_close(world.step) or nil
  for _ = 1, math.random(4) do
    if math.random(3) == 1 then
      world.tolerate(world.step)
    else
      world.step()
    end
  end
end

-- What every task and callback runs. The timeout ends those that nothing can cancel.
function world.body()
  local thread = coroutine.running()
  local depth = depths[thread] or 0
  if world.bodies >= MOST_BODIES or depth >= DEEPEST then
    return
  end
  depths[thread] = depth
  local _ <close> = world.on_close(function()
    world.bodies, depths[thread] = world.bodies - 1, depth
  end)
  world.bodies, depths[thread] = world.bodies + 1, depth + 1
  ev.timeout(thread == world.main and 0.001 or 0.03, some_steps)
end
world.main = coroutine.running()

function world.end_all()
  for _, job in pairs(ev.jobs()) do
    job:cancel()
  end
  kept = {}
end

return world
