local faketime = require "spec.support.faketime"
local postgres = require "spec.support.postgres"
local shell = require "spec.support.shell"
local socket = require "socket"
local states = require "spec.support.state"
local witness = require "spec.support.witness"

-- The jitter spreads the jobs over the second, so that at any moment some are running.
local SCRIPT = witness.HELPERS
  .. [[
  ev.configure { lease = "2s" }
  for i = 1, 100 do
    ev.job {
      name = "job" .. i, every = "1s", jitter = i % 2 == 0 and "1s" or 0,
      retry = { times = i % 3, backoff = "10ms" },
      catch_up = ({ "last", "all", "none", "last" })[i // 2 % 4 + 1],
      run = witnessed(function(run)
        print("worker", ev.pid())
        ev.sleep(i % 5 * 0.05)
        assert(i % 7 > 0 or run.attempt > 1, "the first attempt fails")
      end),
    }
  end]]

local function count(text, pattern)
  return select(2, text:gsub(pattern, ""))
end

describe("three hosts on PostgreSQL #slow", function()
  it("start no attempt twice and account for every occurrence, whatever befalls them", function()
    local server <close> = postgres.start()
    local state <close> = states.at(server.url)
    local clock = faketime.new("+40m")

    local function start(env)
      local child = state:start(SCRIPT, { flags = { "--workers", "1" }, env = env })
      child:await("worker ready")
      return child
    end
    -- Returns, with its worker's pid, as the host starts another run.
    local function await_run(child)
      local seen = #child:stdout()
      return shell.eventually(function()
        return child:stdout():match("worker\t(%d+)\n$", seen + 1)
      end, "a run")
    end
    local function await_hosts(number)
      shell.eventually(function()
        return #state:ask("hosts") == number
      end, number .. " hosts")
    end
    local hosts = { start(), start(), start(clock.options.env) }

    await_run(hosts[1])
    hosts[1]:signal("KILL")
    hosts[1] = start()
    assert(os.execute("kill -KILL " .. await_run(hosts[3])))
    await_run(hosts[1])
    await_hosts(3)

    local frozen = await_run(hosts[2])
    assert(os.execute("kill -STOP " .. frozen))
    await_hosts(2)
    await_run(hosts[1])
    assert(os.execute("kill -CONT " .. frozen))
    await_hosts(3)

    clock.set("-5h")
    await_run(hosts[3])
    server:stop()
    server:start()
    for _, child in ipairs(hosts) do
      child:await("works again")
    end

    for reload = 1, 50 do
      local child = hosts[reload % 3 + 1]
      local before = count(child:stderr(), "reloaded")
      child:signal("HUP")
      shell.eventually(function()
        return count(child:stderr(), "reloaded") > before
      end, "a reload")
    end

    local calm = socket.gettime()
    shell.eventually(function()
      for _, job in ipairs(state:ask("jobs")) do
        if not (job.last and job.last.due > calm - 1 and job.last.status ~= "interrupted") then
          return false
        end
      end
      return true
    end, "every job to run again")
    for _, child in ipairs(hosts) do
      child:signal("TERM")
    end
    for _, child in ipairs(hosts) do
      assert.equal(0, child:wait().code, child:stderr())
    end

    local periods = {}
    for i = 1, 100 do
      periods["job" .. i] = 1
    end
    local counts = witness.check(state, periods)
    assert.is_true(counts.ok > 100 and counts.failed > 0 and counts.interrupted > 0)
    assert.same({}, state:ask("hosts"))
  end)
end)
