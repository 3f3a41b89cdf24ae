local faketime = require "spec.support.faketime"
local fixtures = require "spec.support.fixtures"
local host = require "spec.support.host"
local shell = require "spec.support.shell"
local statefile = require "evhost.statefile"
local states = require "spec.support.state"

local OPEN = [[print(ev.store("s"):get "k\0é" ~= nil)]]

local CARRY_ON = [[
  local FAR, retried = 4000000000, 0
  ev.job { name = "counter", at = FAR, run = function(run)
    print("state", run.state.n)
  end }:trigger()
  ev.job { name = "waiting", at = FAR, retry = 1, run = nothing }
  ev.job { name = "many", at = FAR, overlap = "allow", retry = 1, run = function(run)
    retried = retried + run.attempt - 1
    if retried == 120 then print "all retried" end
  end }
  ev.job { name = "queue", every = "100ms", overlap = "queue", run = nothing }
  ev.job { name = "café", every = "1h", run = error }
  print("value", table.unpack(ev.store("s"):get "k\0é"))]]

-- Ends the process, as a kill would, before its nth statement.
local DIE_AT = [[
  local place, left = arg[1], tonumber(arg[2])
  local location = require("evhost.storage").locate { state = place, name = "first" }
  local backend = require("evhost.storage." .. location.kind)
  for _, name in ipairs { "send", "execute" } do
    local original = backend[name]
    backend[name] = function(...)
      left = left - 1
      if left == 0 then os.execute "kill -9 $PPID" end
      return original(...)
    end
  end
  require("evhost.storage").open(location, true):close()]]

local function full(kind, encoding)
  return states.at(fixtures.restore("state-1-full", kind, encoding), "first")
end

-- All that a command can show of the history.
local function records(state)
  local all = {}
  for _, job in ipairs(state:ask "jobs") do
    all[job.name] = state:history(job.name)
    for _, record in ipairs(all[job.name]) do
      record.id = nil
    end
  end
  return all
end

local function carries_on(state)
  local before = records(state)
  assert.same({ 120, "run 2 é\255\n" }, { #before.many, before.counter[2].output })
  assert.equal(1, fixtures.format(state.place))
  assert.equal("true\n", (state:output(OPEN)))
  assert.same(before, records(state))
  local flaky = state:history "flaky"
  assert.equal("failed, failed #2, ok #3", state:summary "flaky")
  assert.same({ assert(flaky[1].id), flaky[1].id }, { flaky[2].id, flaky[3].id })
  assert.not_equal(state:history("counter")[1].id, state:history("counter")[2].id)
  assert.is_true(state:ask("jobs", "gone")[1].retired)
  local queued = state:ask("jobs", "queue")[1].queued
  assert.is_true(queued >= 10)

  local child = state:start(CARRY_ON)
  for _, line in ipairs { "value\t1\té", "state\t2", "all retried" } do
    child:await(line)
  end
  state:await("waiting", "^failed, ok #2$")
  assert.equal(state:history("waiting")[1].id, state:history("waiting")[2].id)
  state:await("queue", "^interrupted" .. (".-ok"):rep(queued))
  assert.equal("half way\n", state:history("queue")[1].output)
  assert.is_true(state:ask("jobs", "café")[1].paused)

  local second <close> = states.at(state.place, "second")
  second
    :start([[ev.job { name = "owed", cron = "@reboot", run = nothing,
      on_failure = function(run) print(run.error, ev.store("s"):get "k\0é") end }]])
    :await "its host was shut down\tother"
end

-- Makes the fixture's host seem alive, until the function that it gives is called.
local function revive(state)
  if state.place:find "^postgres" then
    fixtures.execute(state.place, "UPDATE evhost_hosts SET expires = 9e15")
    return function()
      fixtures.execute(state.place, "UPDATE evhost_hosts SET expires = 0")
    end
  end
  local lock = statefile.open(shell.write(state.place .. "-lock", ""))
  lock:share(fixtures.number(state.place, "SELECT id AS n FROM evhost_hosts"))
  return function()
    lock:close()
  end
end

for _, kind in ipairs { "sqlite", "postgres" } do
  describe("the migration in #" .. kind .. " #slow", function()
    it("keeps everything, and leaves nothing of the old tables", function()
      local state <close> = full(kind)
      carries_on(state)
      assert.equal(2, fixtures.format(state.place))
      assert.has_error(function()
        fixtures.execute(state.place, "SELECT * FROM evhost_old_jobs")
      end)
    end)

    it("waits for old hosts of any namespace, names them, and is ready meanwhile", function()
      local state <close> = states.at(fixtures.restore("state-1-full", kind), "second")
      local stop, children = revive(state), {}
      for i = 1, 3 do
        children[i] = state:start([[ev.job { name = "new", every = "1h", run = nothing }
          ready() print "ready" ]] .. OPEN)
        children[i]:await "waiting to upgrade.*pid %d+ on example %(first%)"
        children[i]:await "ready"
      end
      local pause =
        shell.run { host.path, "pause", "--state", state.place, "--name", "first", "many" }
      assert.same({ true, 1 }, { pause.code > 0, fixtures.format(state.place) })
      assert.equal(1, #states.at(state.place, "first"):ask "hosts")
      stop()
      local upgrades = 0
      for _, child in ipairs(children) do
        child:await "true\n"
        upgrades = upgrades + (child:stderr():find "upgraded the state" and 1 or 0)
      end
      assert.equal(1, upgrades)
    end)

    it("loses nothing to a kill at any point", function()
      local state <close> = full(kind)
      local before, script, statement = records(state), host.script(DIE_AT), 0
      repeat
        statement = statement + 9
        local result = shell.run { host.path, script, state.place, statement }
        assert(result.code == 0 or result.code == 137, result.stderr)
      until fixtures.format(state.place) == 2
      assert.is_true(statement > 50)
      assert.same(before, records(state))
    end)

    local CUT = "evhost_jobs SET data = substr(data, 1, 20) WHERE name = 'flaky'"
    for damage, message in pairs {
      [CUT] = "job 'flaky' is malformed",
      ["evhost_runs SET status = 'odd' WHERE attempt = 3"] = "record of job 'flaky' is malformed",
    } do
      it("refuses, and changes nothing, where a " .. message, function()
        local state <close> = full(kind)
        fixtures.execute(state.place, "UPDATE " .. damage)
        local result = state:start(OPEN):wait()
        assert.same({ 1, 1 }, { result.code, fixtures.format(state.place) })
        assert.matches(message, result.stderr)
        assert.equal("interrupted", states.at(state.place, "second"):summary "owed")
      end)
    end

    it("leaves out the records of a job whose row somebody has deleted", function()
      local state <close> = full(kind)
      fixtures.execute(state.place, "DELETE FROM evhost_jobs WHERE name = 'flaky'")
      state:output(OPEN)
      assert.equal("ok, ok", state:summary "counter")
    end)

    it("tells a command that reads of a name that is not there", function()
      local state <close> = states.at(fixtures.restore("state-1", kind), "third")
      assert.matches("nothing under the name 'third'", select(2, state:open()))
    end)
  end)
end

describe("the migration #slow", function()
  it("keeps everything in a LATIN1 database, which then takes any name", function()
    local state <close> = full("postgres", "LATIN1")
    carries_on(state)
    state:output [[ev.job { name = "отчёт", run = print }:trigger():join()]]
    assert.equal("ok", state:summary "отчёт")
  end)

  it("keeps the tables' owner and grants, when an administrator's command does it", function()
    local state <close> = full "postgres"
    local sql = "CREATE ROLE keeper LOGIN PASSWORD 'x'; CREATE ROLE user2 LOGIN PASSWORD 'x';"
      .. " GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO user2;"
      .. " ALTER TABLE evhost_jobs OWNER TO keeper"
    fixtures.execute(state.place, sql)
    local pause =
      shell.run { host.path, "pause", "--state", state.place, "--name", "first", "many" }
    assert.same({ 0, 2 }, { pause.code, fixtures.format(state.place) })
    for _, role in ipairs { "keeper", "user2" } do
      local other <close> = states.at(state.place:gsub("//.*@", "//" .. role .. ":x@"), role)
      other:output [[ev.job { name = "new", run = nothing }:trigger():join()]]
    end
  end)

  it("backs up a SQLite file, with what is only in its log, for its user alone", function()
    local state <close> = full "sqlite"
    local writer = require("evhost.sqlite").open(state.place)
    assert(writer:script "PRAGMA journal_mode = WAL; DELETE FROM evhost_jobs WHERE name = 'gone'")
    writer:close(true)
    local before = records(state)
    state:output(OPEN)
    local backup = state.place .. ".format-1"
    assert.same(
      { 1, tonumber("600", 8) },
      { fixtures.format(backup), statefile.status(backup).mode }
    )
    assert.same(before, records(states.at(backup, "first")))
    assert.is_nil(before.gone)
  end)

  it("does not begin if the backup cannot be made", function()
    local state <close> = full "sqlite"
    assert(statefile.create(state.place .. ".format-1/in-the-way"))
    local result = state:start(OPEN):wait()
    assert.same({ 1, 1 }, { result.code, fixtures.format(state.place) })
    assert.matches("cannot back it up", result.stderr)
  end)

  it("does not repeat what ran before the clock was set back", function()
    local state <close> = states.at(fixtures.restore("state-1-clock", "sqlite"), "clock")
    local clock = faketime.new "@2024-05-09 12:00:00"
    clock.options.env.TZ = "UTC"
    local child = state:start(
      [[ev.job { name = "daily", every = "1d", catch_up = "all",
        run = function(run) print(run:date "%d") end }]],
      clock.options
    )
    child:await "09\n"
    clock.set "@2024-05-11 12:00:00"
    child:await "11\n"
    assert.equal("08\n09\n11\n", child:stdout())
  end)
end)
