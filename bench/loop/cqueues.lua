-- cqueues has no timer objects. A timer is a coroutine that sleeps, or, if it can be cancelled or
-- reset, one that waits on a condition with a timeout.
local condition = require "cqueues.condition"
local cqueues = require "cqueues"

local count, size = tonumber(arg[2]), tonumber(arg[3])
local BATCH = 10000
local queue, sleep, poll = cqueues.new(), cqueues.sleep, cqueues.poll
local done = 0
local work = {}

local function beside_live_timers(step)
  local live, over = {}, false
  local function timer(reset, delay)
    repeat
      assert(reset:wait(delay), "a timer fired that should not have")
    until over
  end
  for i = 1, size do
    live[i] = condition.new()
    queue:wrap(timer, live[i], 100 + i % 50)
  end
  poll(0)
  for first = 1, count, BATCH do
    step(first, first + BATCH - 1, live)
    poll(0)
  end
  over = true
  for i = 1, size do
    live[i]:signal()
  end
end

local function finish_now()
  print("done=" .. done)
  os.exit(0)
end

function work.timers_fire()
  local function timer(delay)
    sleep(delay)
    done = done + 1
  end
  for i = 1, count do
    queue:wrap(timer, (i * 7919 % 50 + 1) / 1000)
  end
end

function work.timers_cancel()
  local armed = 0
  local function timer(cancel, delay)
    armed = armed + 1
    assert(cancel:wait(delay), "a timer fired that should not have")
    done = done + 1
  end
  local cancel = condition.new()
  beside_live_timers(function(first, last)
    for i = first, last do
      queue:wrap(timer, cancel, 100 + i % 50)
    end
    repeat
      poll(0)
    until armed == last
    cancel:signal()
  end)
end

function work.timers_reset()
  beside_live_timers(function(first, last, live)
    for i = first, last do
      live[i * 7919 % size + 1]:signal()
      done = done + 1
    end
  end)
end

function work.tasks_sleep()
  local function sleeper(id)
    for nap = 1, count // size do
      sleep(((id + nap) % 10 + 1) / 1000)
      done = done + 1
    end
  end
  for id = 1, size do
    queue:wrap(sleeper, id)
  end
end

function work.tasks_spawn()
  local function tick()
    done = done + 1
  end
  for _ = 1, count do
    queue:wrap(tick)
  end
end

-- A slot for one value is all that ping-pong needs.
local function channel()
  local filled, slot = condition.new(), nil
  local function send(value)
    slot = value
    filled:signal()
  end
  local function recv()
    while slot == nil do
      filled:wait()
    end
    local value = slot
    slot = nil
    return value
  end
  return send, recv
end

function work.channel()
  local send_ping, recv_ping = channel()
  local send_pong, recv_pong = channel()
  queue:wrap(function()
    for _ = 1, count do
      send_pong(recv_ping() + 1)
    end
  end)
  for _ = 1, count do
    send_ping(done)
    done = recv_pong()
  end
end

function work.defer()
  for _ = 1, count do
    poll(0)
    done = done + 1
  end
end

function work.sleep_error()
  local lines = {}
  for i = 1, count do
    local wanted = (1000 + i * 7919 % 2000) / 1e6
    local start = cqueues.monotime()
    sleep(wanted)
    lines[i] = "late=" .. cqueues.monotime() - start - wanted
    done = done + 1
  end
  print(table.concat(lines, "\n"))
end

function work.fd_ping_pong()
  local socket = require "cqueues.socket"
  local function bounce(stream)
    while true do
      local data = stream:read(1)
      done = done + #data
      if done == count then
        finish_now()
      end
      stream:write(data)
    end
  end
  local function watched_pair()
    local ends = { socket.pair() }
    for _, stream in ipairs(ends) do
      stream:setmode("bn", "bn")
      queue:wrap(bounce, stream)
    end
    return ends[1]
  end
  for _ = 1, size // 2 do
    watched_pair()
  end
  watched_pair():write "x"
end

function work.memory_task()
  local function sleeper()
    done = done + 1
    if done == count then
      finish_now()
    end
    sleep(100)
  end
  for _ = 1, count do
    queue:wrap(sleeper)
  end
end

work.memory_timer = work.memory_task

assert(queue:wrap(work[arg[1]]):loop())
print("done=" .. done)
