-- luv has no tasks or channels. Its users resume coroutines straight from callbacks, as here.
local uv = require "luv"

local count, size = tonumber(arg[2]), tonumber(arg[3])
local BATCH = 10000
local done = 0
local work = {}

local function never()
  error "a timer fired that should not have"
end

local function spawn(fn, ...)
  coroutine.wrap(fn)(...)
end

-- A sleep function for the running coroutine, which keeps one timer for all its sleeps.
local function sleeper()
  local timer, thread = uv.new_timer(), coroutine.running()
  local function wake()
    assert(coroutine.resume(thread))
  end
  return function(ms)
    timer:start(ms, 0, wake)
    coroutine.yield()
  end, timer
end

local function beside_live_timers(step)
  local live, idle, first = {}, uv.new_idle(), 1
  for i = 1, size do
    local ms = (100 + i % 50) * 1000
    live[i] = uv.new_timer()
    live[i]:start(ms, ms, never)
  end
  idle:start(function()
    step(first, first + BATCH - 1, live)
    first = first + BATCH
    if first > count then
      idle:close()
      for i = 1, size do
        live[i]:close()
      end
    end
  end)
end

local function finish_now()
  print("done=" .. done)
  os.exit(0)
end

function work.timers_fire()
  for i = 1, count do
    local timer = uv.new_timer()
    timer:start(i * 7919 % 50 + 1, 0, function()
      timer:close()
      done = done + 1
    end)
  end
end

function work.timers_cancel()
  beside_live_timers(function(first, last)
    for i = first, last do
      local timer = uv.new_timer()
      timer:start((100 + i % 50) * 1000, 0, never)
      timer:close()
      done = done + 1
    end
  end)
end

function work.timers_reset()
  beside_live_timers(function(first, last, live)
    for i = first, last do
      live[i * 7919 % size + 1]:again()
      done = done + 1
    end
  end)
end

function work.tasks_sleep()
  local function task(id)
    local sleep, timer = sleeper()
    for nap = 1, count // size do
      sleep((id + nap) % 10 + 1)
      done = done + 1
    end
    timer:close()
  end
  for id = 1, size do
    spawn(task, id)
  end
end

function work.tasks_spawn()
  local function tick()
    done = done + 1
  end
  for _ = 1, count do
    coroutine.wrap(tick)()
  end
end

-- For one sender and one receiver. Whoever comes second resumes the one that waits.
local function channel()
  local running, resume, yield = coroutine.running, coroutine.resume, coroutine.yield
  local waiting, offered
  local function send(value)
    local receiver = waiting
    if receiver then
      waiting = nil
      assert(resume(receiver, value))
    else
      waiting, offered = running(), value
      yield()
    end
  end
  local function recv()
    local sender, value = waiting, offered
    if sender then
      waiting = nil
      assert(resume(sender))
      return value
    end
    waiting = running()
    return yield()
  end
  return send, recv
end

function work.channel()
  local send_ping, recv_ping = channel()
  local send_pong, recv_pong = channel()
  spawn(function()
    for _ = 1, count do
      send_pong(recv_ping() + 1)
    end
  end)
  spawn(function()
    for _ = 1, count do
      send_ping(done)
      done = recv_pong()
    end
  end)
end

function work.defer()
  local idle = uv.new_idle()
  idle:start(function()
    done = done + 1
    if done == count then
      idle:close()
    end
  end)
end

function work.sleep_error()
  spawn(function()
    local sleep, timer = sleeper()
    local lines = {}
    for i = 1, count do
      local wanted = (1000 + i * 7919 % 2000) / 1e6
      local start = uv.hrtime()
      uv.update_time()
      sleep(math.ceil(wanted * 1000))
      lines[i] = "late=" .. (uv.hrtime() - start) / 1e9 - wanted
      done = done + 1
    end
    timer:close()
    print(table.concat(lines, "\n"))
  end)
end

function work.fd_ping_pong()
  local function watched_pair()
    local stream
    for _, fd in ipairs(uv.socketpair(nil, nil, { nonblock = true }, { nonblock = true })) do
      local pipe = uv.new_pipe()
      pipe:open(fd)
      pipe:read_start(function(_, data)
        done = done + #data
        if done == count then
          finish_now()
        end
        pipe:try_write(data)
      end)
      stream = pipe
    end
    return stream
  end
  for _ = 1, size // 2 do
    watched_pair()
  end
  watched_pair():write "x"
end

function work.memory_timer()
  for i = 1, count do
    uv.new_timer():start((100 + i % 50) * 1000, 0, never)
    done = done + 1
  end
  finish_now()
end

function work.memory_task()
  local function task()
    done = done + 1
    sleeper()(100000)
  end
  for _ = 1, count do
    spawn(task)
  end
  finish_now()
end

work[arg[1]]()
uv.run()
print("done=" .. done)
