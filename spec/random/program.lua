-- Usage: program.lua SEED STEPS FOLDER
-- Takes random steps through the whole API: from tasks, callbacks, clean-up code, finalizers and
-- the main chunk. Then checks that nothing is left, and prints "clean".
package.path = "./?.lua;" .. package.path
local ev = require "evhost"
local open_fds = require("spec.support.loop").open_fds
local world = require "spec.random.world"

local function is_quiet()
  for _, handle in ipairs(ev.handles()) do
    handle:cancel()
  end
  return #ev.handles() == 0 and world.bodies == 0
end

local function take_steps(count)
  world.steps_left = count
  while world.steps_left > 0 do
    world.tolerate(ev.spawn, world.body)
    world.tolerate(math.random(4) == 1 and world.body or ev.sleep, 0)
    world.tolerate(math.random(20) == 1 and ev.run or type, "nowait")
  end
end

local function clear_up()
  local deadline = ev.now() + 5
  repeat
    if ev.now() > deadline then
      error(("%d bodies cannot be cancelled, or %s"):format(world.bodies, ev.handles()[1]))
    end
    collectgarbage()
    ev.sleep(0.01)
    world.end_all()
  until is_quiet()
  ev.run() -- for the children that are still dying
  collectgarbage()
  collectgarbage()
end

-- Loaded now, as there may be no memory for it later.
local function famine(call)
  local library = os.getenv("FAMINE") and os.getenv("LD_PRELOAD")
  return library and assert(package.loadlib(library, call)) or ev.now
end
local begin_famine, end_famine = famine("famine_begin"), famine("famine_end")

math.randomseed(tonumber(arg[1]))
world.folder = arg[3]
require "spec.random.loop_steps"
require "spec.random.io_steps"
ev.on_error(world.expect)
-- These open fds that are kept for good.
require("evhost.http").get("http://localhost/", { unix_socket = world.folder .. "/none" })
ev.watch_path(world.folder, print):cancel()
ev.exec { "true" }
ev.follow(world.folder .. "/log"):close()
ev.listen("unix:" .. world.folder .. "/first", print):cancel()
ev.store("random"):get("key")
ev.job({ name = "first", every = "1h", run = print }):cancel()
clear_up()
local fds = open_fds()

-- Every other program collects all the time, so that steps are taken inside most allocations.
local function litter()
  setmetatable({}, {
    __gc = function()
      if world.steps_left > 0 then
        litter()
        world.tolerate(world.step)
      end
    end,
  })
end
if arg[1] % 2 == 0 then
  collectgarbage("generational", 1)
  world.steps_left = 1
  litter()
end

begin_famine()
take_steps(tonumber(arg[2]))
end_famine()
clear_up()

for name, count in pairs(ev.stats()) do
  assert(name:find("lag") or count == 0, name .. " are left")
end
if open_fds() > fds then
  os.execute(("ls -l /proc/%d/fd >&2"):format(ev.pid()))
  error("fds are left")
end
print("clean")
