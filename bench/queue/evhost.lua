-- Usage: evhost.lua WORK NUMBER..., with the state in EVHOST_STATE, and the job's `concurrency` in
-- CONCURRENCY unless it is the default. The other files of this folder do the same work.
local ev = require "evhost"

local BATCH, STEPS = 10000, 10
local concurrency = tonumber(os.getenv "CONCURRENCY" or "")
local work = {}

ev.configure { name = "bench" }

local function report(format, ...)
  print(format:format(...))
  io.stdout:flush()
end

local function declare(run)
  return ev.job { name = "work", run = run, concurrency = concurrency }
end

-- The job as a producer has it: no host has this name, so this process runs nothing.
local function declare_elsewhere()
  return ev.job { name = "work", run = error, hosts = "elsewhere" }
end

local function echo(run)
  run.result = run.payload.n
end

local function resident_memory()
  local status <close> = assert(io.open "/proc/self/status")
  return status:read("a"):match "VmRSS:%s*(%d+)" * 1024
end

local function enqueue_batches(job, count, options)
  for first = 1, count, BATCH do
    local payloads = {}
    for n = first, math.min(first + BATCH - 1, count) do
      payloads[#payloads + 1] = { n = n }
    end
    assert(#job:enqueue_all(payloads, options) == #payloads)
  end
  report("done=%d", count)
end

-- Calls `fn(n)` for each n up to `count`, from so many tasks, and reports the sum of its results.
local function share_out(count, tasks, fn)
  local done, sum, start, cpu = 0, 0, ev.now(), os.clock()
  ev.group(function(group)
    for task = 1, tasks do
      group:spawn(function()
        for n = task, count, tasks do
          local result = fn(n)
          done, sum = done + 1, sum + result
        end
      end)
    end
  end)
  report("done=%d sum=%d seconds=%f busy=%f", done, sum, ev.now() - start, os.clock() - cpu)
end

local function result_of(job, n)
  local record = assert(job:wait((job:enqueue { n = n })))
  assert(record.status == "ok", record.error)
  return record.result
end

-- Keeps the start of the host, and of its connections, out of the time.
local function await_state(job)
  job:history(1)
end

function work.fill(count)
  enqueue_batches(declare_elsewhere(), count)
end

function work.delay(count)
  enqueue_batches(declare_elsewhere(), count, { after = "30d" })
end

function work.drain(count)
  local started, done, sum, first, last = 0, 0, 0, nil, ev.time()
  declare(function(run)
    first, started, sum = first or ev.time(), started + 1, sum + run.payload.n
  end)
  ev.on_job(function(record)
    assert(record.status == "ok", record.error)
    done, last = done + 1, ev.time()
  end)
  -- With several hosts, only a quiet spell tells that the others have taken the rest.
  repeat
    ev.sleep(0.1)
  until done == count or done == started and ev.time() > last + 2
  report("done=%d sum=%d", done, sum)
  if first then
    report("first=%f last=%f rate=%f", first, last, done / (last - first))
  end
end

-- Runs what `fill` has left, each as far as a wait that never ends.
function work.suspend(count)
  local done, newest = 0, nil
  local job = declare(function(run)
    done, newest = done + 1, run.id
    run:receive "never"
  end)
  repeat
    ev.sleep(0.1)
  until done >= count and job:get(newest).status == "suspended"
  report("done=%d", done)
end

function work.listen(count)
  local delays = ev.channel(count)
  await_state(declare(function(run)
    delays:send(ev.time() - run.payload.sent)
  end))
  report "ready=1"
  local list = {}
  for index = 1, count do
    list[index] = delays:recv()
  end
  report("done=%d late=%s", #list, table.concat(list, " late="))
end

function work.send(count, milliseconds)
  local job = declare_elsewhere()
  await_state(job)
  for _ = 1, count do
    ev.sleep(milliseconds / 1000)
    job:enqueue { sent = ev.time() }
  end
  report("done=%d", count)
end

function work.enqueue(count, tasks)
  local job = declare_elsewhere()
  await_state(job)
  share_out(count, tasks, function(n)
    local _, is_new = job:enqueue { n = n }
    return is_new and n
  end)
end

function work.round_trips(count, tasks)
  local job = declare(echo)
  await_state(job)
  share_out(count, tasks, function(n)
    return result_of(job, n)
  end)
end

function work.idle(count)
  work.round_trips(count, 1)
  ev.sleep(0.5)
  local cpu = os.clock()
  ev.sleep(1)
  report("idle=%f", os.clock() - cpu)
end

function work.steps(count, tasks)
  local calls = 0
  local function increment(value)
    calls = calls + 1
    return value + 1
  end
  local job = declare(function(run)
    local value = run.payload.n
    for step = 1, STEPS do
      value = run:step("step" .. step, increment, value)
    end
    run.result = value - STEPS
  end)
  await_state(job)
  share_out(count, tasks, function(n)
    return result_of(job, n)
  end)
  assert(calls == count * STEPS, "a step ran twice")
end

-- Reports ten times, for each tenth of the time.
function work.steady(seconds, tasks)
  local job, done = declare(echo), 0
  await_state(job)
  for _ = 1, tasks do
    ev.spawn(function()
      for n = 1, math.maxinteger do
        assert(result_of(job, n) == n)
        done = done + 1
      end
    end)
  end
  for _ = 1, 10 do
    local before, start = done, ev.now()
    ev.sleep(seconds / 10)
    report("rate=%f resident=%.0f", (done - before) / (ev.now() - start), resident_memory())
  end
end

ev.on_error(function(err)
  io.stderr:write(tostring(err), "\n")
  os.exit(1)
end)
ev.spawn(function()
  work[arg[1]](tonumber(arg[2] or 0), tonumber(arg[3] or 0))
  ev.exit(0)
end)
ev.run()
