local harness = require "bench.harness"
local targets = require "bench.targets"

local EVERYONE = harness.contenders("loop", "evhost", "module", "luv", "cqueues", "Node.js")
local OURS = harness.contenders("loop", "evhost", "module")

local function work(command, name, count, size)
  return harness.measure(("%s %s %d %d"):format(command, name, count, size or 0), { done = count })
end

local function cpu_row(name, count, size, factor, title, contenders)
  return {
    name = name,
    title = title,
    contenders = contenders or EVERYONE,
    field = "cpu",
    show_memory = true,
    targets = { factor and targets.times(factor) },
    sample = function(command)
      return work(command, name, count, size)
    end,
  }
end

-- luv's bare coroutines and Node.js's promises have no handle to cancel, and let no timer or I/O
-- run meanwhile. That is other work than a task's, so they are yardsticks.
local function task_contenders(...)
  return harness.contenders(
    "loop",
    "evhost",
    "module",
    "cqueues",
    { "bare coroutines", "lua5.4 bench/loop/luv.lua", reference = true },
    { "promises", "node bench/loop/node.js", reference = true },
    ...
  )
end

local channel = {
  name = "channel",
  title = "channel ping-pong, 500,000 round trips",
  contenders = task_contenders { "two resumes", harness.program "resume", reference = true },
  field = "cpu",
  show_memory = true,
  targets = { targets.within(25, "two resumes") },
  sample = function(command, who)
    if who == "two resumes" then
      return harness.measure(command .. " 500000", { done = 500000 })
    end
    return work(command, "channel", 500000)
  end,
}

local function memory_row(name, count, target, title)
  return {
    name = name,
    title = title,
    contenders = EVERYONE,
    unit = "bytes",
    rounds = 1,
    targets = { target },
    sample = function(command)
      local growth = work(command, name, count).memory - work(command, name, 1).memory
      return { figure = growth / count }
    end,
  }
end

local function flat_row(size, text)
  local count = math.max(size, 2000000)
  return {
    name = "timers_flat_" .. size,
    title = "CPU a timer, " .. text .. " at a time",
    contenders = OURS,
    rounds = 3,
    targets = {
      size > 1000 and targets.like_row("timers_flat_1000", 2, "within 2x of 1,000") or nil,
    },
    sample = function(command)
      return { figure = work(command, "timers_flat", count, size).cpu / count }
    end,
  }
end

local sleep_error = {
  name = "sleep_error",
  title = "median error of sleeps of 1 to 3 ms",
  contenders = EVERYONE,
  rounds = 3,
  targets = { targets.times(10) },
  sample = function(command, who)
    local report = work(command, "sleep_error", 150)
    local errors = report.all.late
    if who == "evhost" or who == "module" then
      assert(harness.percentile(errors, 0) >= 0, "a sleep ended early")
      assert(report.cpu < report.wall / 10, "the loop spun")
    end
    for index, late in ipairs(errors) do
      errors[index] = math.abs(late)
    end
    return { figure = harness.median(errors) }
  end,
}

-- These are given inline, so that nobody pays for reading the other workloads.
local start = {
  name = "start",
  title = "start, run one callback, exit",
  contenders = {
    { "evhost", harness.host .. " bench/start/evhost.lua" },
    { "module", "lua5.4 bench/start/evhost.lua" },
    { "luv", "lua5.4 bench/start/luv.lua" },
    { "cqueues", "lua5.4 bench/start/cqueues.lua" },
    { "Node.js", "node bench/start/node.js" },
  },
  field = "cpu",
  show_memory = true,
  targets = { targets.times(1, "luv") },
  sample = function(command, who)
    return harness.measure(command, { done = 1, times = who == "Node.js" and 10 or 100 })
  end,
}

local function with_code(interpreter, file)
  local source <close> = assert(io.open("bench/start/" .. file))
  return ("%s -e %s"):format(interpreter, harness.quote(source:read "a"))
end

local start_code = {
  name = "start_code",
  title = "the same, with the code given by `-e`",
  contenders = {
    { "evhost", with_code(harness.host, "evhost.lua") },
    { "module", with_code("lua5.4", "evhost.lua") },
    { "luv", with_code("lua5.4", "luv.lua") },
  },
  field = start.field,
  targets = start.targets,
  sample = start.sample,
}

local fd_ping_pong = {
  name = "fd_ping_pong",
  title = "200,000 messages over a socket pair, beside 5,000 idle fds",
  contenders = harness.contenders("loop", "evhost", "module", "luv", "cqueues", "Node.js", {
    "bare C",
    harness.program "ping_pong",
    reference = true,
  }),
  field = "cpu",
  show_memory = true,
  targets = { targets.within(15, "bare C") },
  sample = function(command, who)
    return work(command, who == "bare C" and "" or "fd_ping_pong", 200000, 5000)
  end,
}

return {
  title = "Loop and tasks",
  cpu_row("timers_fire", 500000, 0, 4, "arm and fire 500,000 timers spread over 50 ms"),
  cpu_row("timers_cancel", 1000000, 100000, 3, "arm and cancel 1,000,000, beside 100,000 live"),
  cpu_row("timers_reset", 1000000, 100000, 4, "reset 1,000,000 times among 100,000 live"),
  cpu_row("tasks_sleep", 500000, 50000, 3, "50,000 tasks sleeping 10 times each"),
  cpu_row("tasks_spawn", 500000, 0, 5, "spawn 500,000 short tasks", task_contenders()),
  channel,
  cpu_row("defer", 500000, 0, 2, "a chain of 500,000 defers"),
  sleep_error,
  start,
  start_code,
  fd_ping_pong,
  memory_row("memory_timer", 500000, targets.fixed(150, "150 B"), "memory a pending timer"),
  memory_row("memory_task", 100000, targets.fixed(1600, "1.6 KB"), "memory a sleeping task"),
  flat_row(1000, "1,000"),
  flat_row(100000, "100,000"),
  flat_row(1000000, "1,000,000"),
  flat_row(5000000, "5,000,000"),
}
