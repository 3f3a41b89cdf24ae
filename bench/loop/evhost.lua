-- Usage: evhost.lua WORK COUNT SIZE. The other files of this folder do the same work.
local ev = require "evhost"

local count, size = tonumber(arg[2]), tonumber(arg[3])
local BATCH = 10000
local done = 0
local work = {}

local function tick()
  done = done + 1
end

local function never()
  error "a timer fired that should not have"
end

-- Calls step(first, last) for all the work, with a turn of the loop between batches.
local function beside_live_timers(step)
  local live = {}
  for i = 1, size do
    live[i] = ev.after(100 + i % 50, never)
  end
  for first = 1, count, BATCH do
    step(first, first + BATCH - 1, live)
    ev.sleep(0)
  end
  for i = 1, size do
    live[i]:cancel()
  end
end

local function finish_now()
  print("done=" .. done)
  os.exit(0)
end

function work.timers_fire()
  for i = 1, count do
    ev.after((i * 7919 % 50 + 1) / 1000, tick)
  end
end

function work.timers_cancel()
  beside_live_timers(function(first, last)
    for i = first, last do
      ev.after(100 + i % 50, never):cancel()
      done = done + 1
    end
  end)
end

function work.timers_reset()
  beside_live_timers(function(first, last, live)
    for i = first, last do
      live[i * 7919 % size + 1]:reset()
      done = done + 1
    end
  end)
end

-- Deadlines are equally dense at every size: 100 ns apart, armed in scattered order.
function work.timers_flat()
  for _ = 1, count // size do
    for i = 1, size do
      ev.after(i * 7919 % size * 1e-7, tick)
    end
    ev.sleep(size * 1e-7)
  end
end

function work.tasks_sleep()
  local function sleeper(id)
    for nap = 1, count // size do
      ev.sleep(((id + nap) % 10 + 1) / 1000)
      done = done + 1
    end
  end
  for id = 1, size do
    ev.spawn(sleeper, id)
  end
end

function work.tasks_spawn()
  for _ = 1, count do
    ev.spawn(tick)
  end
end

function work.channel()
  local ping, pong = ev.channel(), ev.channel()
  ev.spawn(function()
    for _ = 1, count do
      pong:send(ping:recv() + 1)
    end
  end)
  ev.spawn(function()
    for _ = 1, count do
      ping:send(done)
      done = pong:recv()
    end
  end)
end

function work.defer()
  local function link()
    done = done + 1
    if done < count then
      ev.defer(link)
    end
  end
  ev.defer(link)
end

function work.sleep_error()
  local lines = {}
  for i = 1, count do
    local wanted = (1000 + i * 7919 % 2000) / 1e6
    local start = ev.now()
    ev.sleep(wanted)
    lines[i] = "late=" .. ev.now() - start - wanted
    done = done + 1
  end
  print(table.concat(lines, "\n"))
end

function work.fd_ping_pong()
  local function watched_pair()
    local ends = { ev.socketpair() }
    for _, stream in ipairs(ends) do
      ev.watch(stream, "r", function()
        local data = stream:recv()
        done = done + #data
        if done == count then
          finish_now()
        end
        stream:write(data)
      end)
    end
    return ends[1]
  end
  for _ = 1, size // 2 do
    watched_pair()
  end
  watched_pair():write "x"
end

function work.memory_timer()
  for i = 1, count do
    ev.after(100 + i % 50, never)
    done = done + 1
  end
  finish_now()
end

function work.memory_task()
  local function sleeper()
    done = done + 1
    if done == count then
      finish_now()
    end
    ev.sleep(100)
  end
  for _ = 1, count do
    ev.spawn(sleeper)
  end
end

ev.spawn(work[arg[1]])
ev.run()
print("done=" .. done)
