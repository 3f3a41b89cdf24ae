-- The random program's steps with timers, signals, tasks and channels.
local ev = require "evhost"
local world = require "spec.random.world"

local body, check, delay = world.body, world.check, world.delay
local keep, one_of, with = world.keep, world.one_of, world.with

local function add(steps)
  table.move(steps, 1, #steps, #world.steps + 1, world.steps)
end

local function poke(handle)
  tostring(handle)
  handle[one_of("cancel", "active", "ref", "unref")](handle)
end

add {
  function()
    keep("handle", keep("timer", ev.after(one_of(delay(), math.huge), body, 1, nil, {})))
  end,
  function()
    local wanted, start = math.random() / 500, ev.now()
    ev.after(wanted, function()
      check(ev.now() - start > wanted - 1e-9, "a timer was early")
    end)
  end,
  function()
    local ticker
    ticker = ev.every(0.001, function()
      local _ <close> = math.random(3) == 1 and ticker or nil
      body()
    end)
    keep("handle", keep("timer", ticker))
  end,
  with("timer", function(timer)
    timer:reset(one_of(0.002, nil)):info()
  end),
  with("handle", poke),
  with("handle", poke),
  with("handle", function(handle)
    local _ <close> = handle
    world.step()
  end),
  function()
    ev.defer(body, table.unpack({ 1, 2, 3, 4, 5 }, 1, math.random(0, 5)))
  end,
  function()
    local listener
    listener = ev.signal("SIGWINCH", function()
      listener:cancel()
      body()
    end)
    keep("handle", listener)
  end,
  function()
    ev.kill(ev.pid(), "SIGWINCH")
  end,
}

add {
  function()
    keep("handle", keep("task", ev.spawn(body, {})))
  end,
  with("task", function(task)
    task:join()
    check(not task:active(), "a joined task is active")
  end),
  function()
    ev.sleep(delay())
  end,
  function()
    ev.timeout(delay(), body)
  end,
  function()
    ev.shield(body)
  end,
  function()
    local tasks = {}
    local _ <close> = world.on_close(function(_, err)
      for _, task in ipairs(err and {} or tasks) do
        check(not task:active(), "a task outlived its group")
      end
    end)
    ev.group(function(group)
      keep("group", group)
      for i = 1, math.random(3) do
        tasks[i] = keep("handle", keep("task", group:spawn(body)))
      end
      world.step()
    end)
  end,
  with("group", function(group)
    if math.random(2) == 1 then
      group:spawn(body)
    else
      group:cancel()
    end
  end),
  function()
    error(one_of("on purpose", setmetatable({}, { __name = "on purpose" })))
  end,
  function()
    coroutine.wrap(world.step)()
  end,
  function()
    string.gsub("x", "x", world.step)
  end,
  function()
    setmetatable({}, {
      __gc = function()
        world.tolerate(world.step)
      end,
    })
  end,
  function()
    collectgarbage("step", 8)
  end,
}

-- Each value is received at most once.
local function take(value)
  if value then
    check(not value.is_taken, "a value was received twice")
    value.is_taken = true
  end
end

add {
  function()
    keep("channel", ev.channel(one_of(0, 1, 5, math.huge)))
  end,
  with("channel", function(channel)
    for _ = 1, math.random(6) do
      channel:send { is_taken = false }
    end
  end),
  with("channel", function(channel)
    take(channel:recv())
  end),
  with("channel", function(first)
    with("channel", function(second)
      take(select(2, ev.select(first, second, first)))
    end)()
  end),
  with("channel", function(channel)
    local _ <close> = math.random(4) == 1 and channel or nil
  end),
  function()
    keep("lock", { semaphore = ev.semaphore(2), holders = 0 })
  end,
  with("lock", function(lock)
    local _ <close> = lock.semaphore:acquire()
    local _ <close> = world.on_close(function()
      lock.holders = lock.holders - 1
    end)
    lock.holders = lock.holders + 1
    check(lock.holders <= 2, "a semaphore let too many in")
    world.step()
  end),
}

for _, step in ipairs { ev.clear_timers, ev.handles, ev.stats, ev.stop, collectgarbage } do
  table.insert(world.rare_steps, step)
end
