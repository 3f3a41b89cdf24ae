-- What simulated scripts and attempts do, and the notes that they keep of it. The limits, and what
-- must never happen twice, are checked as each attempt starts.
local work = {}

local SECOND = 1000000

function work.begin(world)
  world.claims, world.starts, world.serial = {}, {}, 0
  world.tokens, world.acknowledged, world.oks = 0, {}, {}
  world.saved_steps, world.sent, world.flows = {}, {}, {}
  world.locks = {}
  world.additions = { asked = 0, made = 0 }
end

function work.note_claim(world, attempt)
  world.serial = world.serial + 1
  attempt.serial = world.serial
  if attempt.resumption.used then
    return
  end
  -- An occurrence is known by its time, and any other run by its payload.
  local name = ("%s %s #%d"):format(attempt.job, attempt.payload or attempt.due, attempt.number)
  assert(not world.claims[name], "started twice: " .. name)
  assert(attempt.payload or attempt.due > world.declared, "invented: " .. name)
  world.claims[name] = attempt
end

local function count_running(world, matches)
  local count = 0
  for other in pairs(world.running) do
    -- A step of the database's clock ends leases before their hosts can know.
    local is_sure = not world.has_leases or other.steady > (world.stepped or -1)
    count = count + (is_sure and matches(other) and 1 or 0)
  end
  return count
end

local function check_limits(world, attempt)
  local policy, lock = world.jobs[attempt.job].policy, world.locks[attempt.payload]
  assert(count_running(world, function(other)
    return other.job == attempt.job
  end) <= policy.concurrency, "concurrency exceeded: " .. attempt.job)
  assert(count_running(world, function(other)
    return world.jobs[other.job].policy.locks
  end) <= 3, "named limit exceeded")
  assert(count_running(world, function(other)
    return lock and world.locks[other.payload] == lock
  end) <= 1, "lock held twice")
  if policy.rate then
    table.insert(world.starts, world.steady)
    local earlier = world.starts[#world.starts - policy.rate]
    local is_sure = earlier and earlier > (world.stepped or -1)
    assert(not is_sure or world.steady - earlier >= policy.per, "rate exceeded")
  end
end

function work.note_start(world, attempt)
  world.running[attempt], attempt.steady = true, world.steady
  check_limits(world, attempt)
  if world.jobs[attempt.job].policy.rate then
    local message = { kind = "started", id = attempt.id, claim = attempt.claim, time = world.wall }
    attempt.host:post(attempt.job, message)
  end
end

local function conclude(world, host, attempt, result)
  if math.random(5) == 1 then
    return host:finish(attempt, "failed", { error = "bad luck" })
  end
  local count = tostring(tonumber(attempt.state or 0) + 1)
  world.oks[attempt.id .. " " .. attempt.number] = true
  host:finish(attempt, "ok", { state = count, result = result or count })
end

-- A flow saves a step, sleeps, calls a mail, and waits for a value.
local AWAITED = {
  { name = "nap", step_kind = "sleep", delay = 20 * SECOND },
  { name = "call", step_kind = "call" },
  { name = "value", step_kind = "receive", delay = 300 * SECOND },
}

local function go_on_with_flow(world, host, attempt)
  local saved = attempt.resumption.steps or {}
  attempt.resumption.steps = saved
  local function ask(name, message, on_answer)
    message.id, message.claim, attempt.is_asking = attempt.id, attempt.claim, true
    host:post("flow", message, function(step, problem)
      attempt.is_asking, saved[name] = false, not problem and (step or { position = 1 }) or nil
      return not problem and on_answer and on_answer()
    end)
  end
  if not saved.first then
    assert(not world.saved_steps[attempt.id], "a saved step ran again")
    return ask("first", { kind = "step", name = "first", position = 1, took = 0 }, function()
      world.saved_steps[attempt.id] = true
    end)
  end
  for position, awaited in ipairs(AWAITED) do
    local name, step = awaited.name, saved[awaited.name]
    if not (step and step.position) then
      local message = { kind = "await", names = { name }, position = position + 1 }
      message.step_kind, message.delay = awaited.step_kind, awaited.delay
      message.call = name == "call"
          and { job = "mail", payload = "-" .. attempt.payload, options = {}, waits = true }
        or nil
      return ask(name, message)
    elseif step.status == "waiting" then
      return host:finish(attempt, "suspended", { names = { name } })
    end
  end
  conclude(world, host, attempt, saved.value.value or "null")
end

local function add_run(world, host, name, kind)
  world.tokens = world.tokens + 1
  local token = tostring(world.tokens)
  local options = { lock = math.random(3) == 1 and "lock" .. math.random(2) or nil }
  options.after = math.random(3) == 1 and math.random(100) * SECOND or nil
  options.lock = name == "flow" and options.lock or nil
  world.locks[token] = options.lock
  local message = { kind = kind, payloads = { token }, value = token, options = options }
  host:post(name, message, function(answer)
    world.acknowledged[token] = kind == "trigger" and answer or answer.ids[1]
    world.flows[#world.flows + 1] = name == "flow" and answer.ids[1] or nil
  end)
end

local function add_one(world, host)
  local read = { kind = "value", store = "store", item = "count" }
  read.ticket = host:ticket(function(old)
    local request = { store = "store", item = "count", expected = old or false }
    request.content, world.additions.asked = tostring((old or 0) + 1 | 0), world.additions.asked + 1
    request.ticket = host:ticket(function(is_written)
      world.additions.asked = world.additions.asked - (is_written and 0 or 1)
      world.additions.made = world.additions.made + (is_written and 1 or 0)
    end)
    host:call("write_value", request)
  end)
  host:call("read", read)
end

local function make_call(world, host)
  local choice, flow = math.random(12), world.flows[#world.flows - math.random(0, 2)]
  if choice <= 2 then
    add_run(world, host, choice == 1 and "flow" or "mail", "enqueue")
  elseif choice == 3 then
    add_run(world, host, math.random(2) == 1 and "tick" or "many", "trigger")
  elseif choice == 4 then
    add_one(world, host)
  elseif choice == 5 and flow then
    local value = tostring(math.random(1000000))
    host:post(
      "flow",
      { kind = "send", ref = flow, names = { "value" }, value = value },
      function(taken)
        assert(not (taken and world.sent[flow]), "a second value was taken")
        world.sent[flow] = taken and value or world.sent[flow]
      end
    )
  elseif choice == 6 and flow and math.random(4) == 1 then
    host:post("flow", { kind = "cancel_run", ref = flow })
  end
end

function work.act(world, host, adds_work)
  for _, attempt in ipairs(host:list_attempts()) do
    if not attempt.is_asking and (not adds_work or math.random(3) > 1) then
      local go_on = attempt.job == "flow" and go_on_with_flow or conclude
      go_on(world, host, attempt)
    end
  end
  if adds_work then
    make_call(world, host)
  end
end

return work
