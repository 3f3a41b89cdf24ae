-- Three hosts work on runs with steps, sleeps, calls, sent values and locks, and keep being killed.
-- KILLS=200 gives the full size, 10,000 runs on each database.
local shell = require "spec.support.shell"
local socket = require "socket"
local states = require "spec.support.state"

local RUNS_A_KILL, BACKLOG, SHARED_LIMIT = 50, 400, 40

-- Every host enqueues every order that the file "released" allows, and notes all that it does.
local SCRIPT = ([[
  ev.configure { lease = "2s" }
  require("evhost.log").info = nothing
  local notes, pid, made = assert(io.open("notes", "a")), ev.pid(), 0
  notes:setvbuf "line"
  local function note(what, order, detail)
    notes:write(("%s %d %s %d\n"):format(what, order, detail, pid))
  end
  local function step(run, name)
    local token = run:step(name, function()
      note("ran", run.payload, name)
      ev.sleep(math.random() * 0.004)
      made = made + 1
      return name .. ":" .. pid .. ":" .. made
    end)
    note("saved", run.payload, token)
  end
  local function hold(run)
    note("holds", run.payload, run.id)
    return setmetatable({}, { __close = function() note("frees", run.payload, run.id) end })
  end
  local function job(name, fn)
    return ev.job { name = name, run = fn, locks = { db = LIMIT }, rescue = 1000, keep = 1e6 }
  end
  local part = job("part", function(run)
    local _ <close> = hold(run)
    note("locked", run.payload, run.id)
    step(run, "fetch")
    run:sleep("rest", 0.002)
    step(run, "store")
    run.result = 2 * run.payload
  end)
  local order = job("order", function(run)
    local _ <close> = hold(run)
    step(run, "reserve")
    ev.group(function(group)
      group:spawn(run.sleep, run, "wait", 0.01)
      run.result = run:call("part", part, run.payload, { lock = "lock" .. run.payload % 40 })
    end)
    run.result = run.result + run:receive "paid"
    step(run, "ship")
    note("returned", run.payload, run.id)
  end)
  local function place(i)
    local id = order:enqueue(i, { key = "order " .. i, unique_for = "1d" })
    note("enqueued", i, id)
    if order:send(id, "paid", i) then note("sent", i, id) end
  end
  ready()
  print "ready"
  local store = ev.store "orders"
  while true do
    local from, upto = store:get "placed" or 0, #io.lines("released", "a")()
    ev.group(function(group)
      for i = from + 1, upto do group:spawn(place, i) end
    end)
    if upto > from then store:update("placed", function(n) return math.max(n or 0, upto) end) end
    ev.sleep(0.01)
  end
]]):gsub("LIMIT", SHARED_LIMIT)

-- Checks each note against those before it.
local checks = {}

local function same(known, key, value, problem)
  assert((known[key] or value) == value, problem)
  known[key] = value
end

function checks.enqueued(seen, order, id)
  same(seen.ids, order, id, "enqueued twice")
end

function checks.sent(seen, order)
  assert(not seen.sent[order], "a second value was taken")
  seen.sent[order] = true
end

function checks.ran(seen, order, name, pid)
  assert(seen.killed[pid] or not seen.tokens[order .. name], "a saved step ran again")
  seen.steps = seen.steps + 1
end

function checks.saved(seen, order, token)
  same(seen.tokens, order .. token:match "%a+", token, "a step has two results")
end

function checks.locked(seen, order, id)
  local lock = order % 40
  assert(seen.holder[lock] == id or not seen.had_lock[id], "a run lost its lock")
  seen.holder[lock], seen.had_lock[id] = id, true
end

function checks.holds(seen, _, id, pid)
  assert(not seen.holding[id], "a run is in two places")
  seen.holding[id] = not seen.killed[pid] and pid or nil
  local count = 0
  for _ in pairs(seen.holding) do
    count = count + 1
  end
  assert(count <= SHARED_LIMIT, "the shared limit was exceeded")
end

function checks.frees(seen, _, id, pid)
  seen.holding[id] = seen.holding[id] ~= pid and seen.holding[id] or nil
end

-- It is noted before the signal, so before any other host can take over.
function checks.killed(seen, _, _, pid)
  seen.killed[pid] = true
  for id, holder in pairs(seen.holding) do
    seen.holding[id] = holder ~= pid and holder or nil
  end
end

function checks.returned(seen, order)
  seen.returns = seen.returns + (seen.returned[order] and 0 or 1)
  seen.returned[order] = true
end

-- Gives a function that checks the notes which are new, and returns all that has been seen.
local function follow_notes(path)
  local file, rest, seen = assert(io.open(shell.write(path, ""))), "", { steps = 0, returns = 0 }
  for name in ("ids sent tokens holder had_lock holding killed returned"):gmatch "%S+" do
    seen[name] = {}
  end
  return function()
    for text in file:lines "L" do
      rest = rest .. text
      local what, order, detail, pid = rest:match "^(%a+) (%d+) (%S+) (%d+)\n"
      if what then
        local is_right, problem = pcall(checks[what], seen, tonumber(order), detail, pid)
        rest = is_right and "" or error(("%s, at the note: %s"):format(problem, rest))
      end
    end
    return seen
  end
end

-- Each order has one run of the job, with one `ok`. Gives the number of interrupted attempts.
local function check_history(state, job, orders, factor)
  local oks, ids, attempts, interrupted = {}, {}, {}, 0
  for _, record in ipairs(state:history(job)) do
    local order = record.payload
    same(ids, order, record.id, "an order has two runs")
    assert(not oks[order], "an attempt after an ok")
    attempts[order] = (attempts[order] or 0) + 1
    assert.equal(attempts[order], record.attempt)
    if record.status == "interrupted" then
      interrupted = interrupted + 1
    else
      assert.same({ "ok", factor * order }, { record.status, record.result }, record.error)
      oks[order] = true
    end
  end
  for order = 1, orders do
    assert(oks[order], "no ok for order " .. order)
  end
  assert.equal(orders, #ids)
  return interrupted, ids
end

for kind, usual in pairs { sqlite = 40, postgres = 8 } do
  local kills = tonumber(os.getenv "KILLS") or usual
  local orders = kills * RUNS_A_KILL

  describe(("three hosts on %s that are killed %d times #slow"):format(kind, kills), function()
    it("end every run once, within their limits, and repeat no saved step", function()
      local state <close> = states[kind]()
      local notes, released = state.folder .. "/notes", shell.write(state.folder .. "/released", "")
      local read_notes = follow_notes(notes)
      local hosts = { state:start(SCRIPT), state:start(SCRIPT), state:start(SCRIPT) }
      local function await(condition, what)
        local problem
        shell.eventually(function()
          for _, child in ipairs(hosts) do
            problem = problem or child:stderr():match ".*traceback.*"
          end
          return problem or condition(read_notes())
        end, what, 100)
        assert(not problem, problem)
      end
      math.randomseed(11)
      for kill = 1, kills do
        local victim, steps = math.random(3), read_notes().steps + math.random(RUNS_A_KILL)
        shell.write(released, ("x"):rep(RUNS_A_KILL), "ab")
        await(function(seen)
          return seen.steps >= steps and seen.returns >= kill * RUNS_A_KILL - BACKLOG
        end, "progress")
        socket.sleep(math.random() * 0.01)
        shell.write(notes, ("killed 0 - %d\n"):format(hosts[victim].pid), "ab")
        hosts[victim]:signal "KILL"
        assert.equal(137, hosts[victim]:wait().code, hosts[victim]:stderr())
        hosts[victim] = state:start(SCRIPT)
        if kill % 4 ~= 0 then -- the others may die as they start
          hosts[victim]:await "ready"
        end
      end
      await(function(seen)
        return seen.returns == orders
      end, "all runs to return")
      await(function()
        local jobs = state:ask "jobs"
        return jobs[1].waiting + #jobs[1].running + jobs[2].waiting + #jobs[2].running == 0
      end, "all runs to end")

      local seen = read_notes()
      local interrupted, ids = check_history(state, "order", orders, 3)
      interrupted = interrupted + check_history(state, "part", orders, 2)
      for order, id in pairs(seen.ids) do
        assert.equal(ids[order], tonumber(id))
      end
      assert.is_true(interrupted > 0)
      assert.is_true(seen.steps >= 4 * orders and seen.steps <= 4 * orders + interrupted)
      if os.getenv "KILLS" then
        local summary = "%s: %d orders, %d interrupted attempts, %d steps cut short and done again"
        print(summary:format(kind, orders, interrupted, seen.steps - 4 * orders))
      end
    end)
  end)
end
