local postgres = require "spec.support.postgres"
local relays = require "spec.support.relay"
local shell = require "spec.support.shell"
local states = require "spec.support.state"

local TICKER = [[
  ev.job { name = "job", every = "50ms", catch_up = "all", run = function(run)
    print(("%.3f"):format(run.due))
  end }
]]

local function await_more(child)
  local before = #child:stdout()
  shell.eventually(function()
    return #child:stdout() > before + 50
  end, "more runs")
end

describe("PostgreSQL #slow", function()
  local server = postgres.shared()

  for what, case in pairs {
    ["an update"] = {
      [[store:update("k", function(old) return (old or "") .. "marked" end) print(store:get "k")]],
      "marked",
    },
    ["an enqueue"] = { [[job:enqueue "marked" job:wait((job:enqueue "last")) print(runs)]], "2" },
    ["a result"] = {
      [[job:wait((job:enqueue "x")) job:wait((job:enqueue "last")) print(runs, #job:history())]],
      "2\t2",
    },
  } do
    it("applies " .. what .. " once, if the answer to its commit is lost", function()
      local relay <close> = relays.start(server.url)
      local state <close> = states.at(relay.url)
      relay:lose_commit "marked"
      local output = state:output([[
        local store, runs = ev.store "s", 0
        local job = ev.job { name = "job", concurrency = 1, run = function(run)
          runs = runs + 1
          run:log "marked"
        end }
        ready()
        ]] .. case[1])
      assert.same({ case[2] .. "\n", 1 }, { output, relay:count "lost" })
    end)
  end

  it("gets new connections for those that go silent, to write and to read", function()
    local relay <close> = relays.start(server.url)
    local state <close> = states.at(relay.url)
    local child = state:start([[ev.configure { lease = "2s" } ]] .. TICKER .. [[
      local store = ev.store "s"
      store:set("k", "kept")
      io.stderr:write(store:get "k", " before\n")
      await_file "stalled"
      io.stderr:write(store:get "k", " after\n")]])
    child:await "kept before"
    relay:stall()
    state:touch "stalled"
    child:await "works again"
    child:await "kept after"
    await_more(child)
    state:audit("job", 0.05)
  end)

  it("takes a few round trips for a burst of calls, and keeps its lease", function()
    local relay <close> = relays.start(server.url, 0.01)
    local state <close> = states.at(relay.url)
    local output, log = state:output [[
      local store, sum = ev.store "s", 0
      local job = ev.job { name = "job", run = function() await_file "over" end }
      local task = job:trigger()
      ev.group(function(group)
        for i = 1, 1000 do
          group:spawn(function()
            store:get("k" .. i)
            store:set("k" .. i, i)
            store:update("k" .. i, function(n) return n + 1 end)
            local value = store:get("k" .. i)
            sum = sum + value
          end)
        end
      end)
      io.open("over", "w"):close()
      print(sum, task:join().status)]]
    assert.equal("501500\tok\n", output)
    assert.not_matches("error", log)
    assert.is_true(relay:count "trip" < 500, relay:count "trip" .. " trips")
  end)

  for what, wipe in pairs {
    database = function(url)
      local name = url:match "[^/]*$"
      server:sql(("DROP DATABASE %s WITH (FORCE)"):format(name))
      server:sql("CREATE DATABASE " .. name)
    end,
    schema = function(url)
      shell.eventually(function() -- it may be a deadlock's victim
        return pcall(server.sql, server, "DROP SCHEMA public CASCADE; CREATE SCHEMA public", url)
      end)
    end,
  } do
    it("keeps services apart when its " .. what .. " is made anew", function()
      local url = server:database()
      local first <close>, script =
        states.at(url), [[
        local store = ev.store "s"
        store:set("who", arg[1])
        store:get "who"
        io.stderr:write "set\n"
        await_file "anew"
        io.stderr:write("who: ", tostring(store:get "who"), "\n")]]
      local second <close> = states.at(url)
      local old = first:start(TICKER .. script, { args = { "first" } })
      old:await "set\n"
      old:signal "STOP"
      server:sql [[SELECT pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE state LIKE 'idle in%']]
      wipe(url)
      second:start(script, { args = { "second" } }):await "set\n"
      old:signal "CONT"
      first:touch "anew"
      assert.equal("nil", old:await "who: (%a+)\n")
      old:await "is gone"
      await_more(old)
      assert.same({}, second:ask "jobs")
    end)
  end

  it(
    "keeps its tables in the first schema of the search path, and finds its own in a later",
    function()
      local url = server:database()
      server:sql('CREATE SCHEMA "Odd one"; CREATE SCHEMA empty', url)
      local function count(path, name)
        local state <close> = states.at(url .. "?options=-csearch_path%3D" .. path, name)
        return (
          state:output [[print(ev.store("s"):update("n", function(n) return (n or 0) + 1 end))]]
        )
      end
      assert.equal("1\n", count("public", "a"))
      assert.equal("1\n", count("%22Odd%5C%20one%22,public", "b"))
      assert.equal("b", server:sql('SELECT name FROM "Odd one".evhost_namespaces', url))
      assert.equal("2\n", count("empty,public", "a"))
      assert.equal("3\n", count("%22Odd%5C%20one%22,public", "a"))
      local nowhere <close> = states.at(url .. "?options=-csearch_path%3Dmissing")
      assert.matches("no schema", nowhere:start([[ev.store("s"):get "n"]]):wait().stderr)
    end
  )

  it("lets hosts that start together on an empty database find the first one's tables", function()
    local state <close> = states.at(server:database())
    local function await_locks(condition, count)
      local query = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND " .. condition
      shell.eventually(function()
        return server:sql(query) == count
      end)
    end
    local hold = "SELECT pg_advisory_lock(x'65766873'::int, 0), pg_sleep(60)"
    local _ <close> = server:session(hold, state.place)
    await_locks("granted", "1")
    for _ = 1, 8 do
      state:start [[ev.configure { lease = "1m" } ev.store("s"):set("k", 1)]]
    end
    await_locks("NOT granted", "8")
    server:sql "SELECT pg_terminate_backend(pid) FROM pg_locks WHERE objid = 0 AND granted"
    for _, child in ipairs(state.hosts) do
      assert.equal(0, child:wait().code, child:stderr())
    end
  end)

  it("tries each host of a URL, and tells of all in one line", function()
    local state <close> = states.at((server.url:gsub("@", "@127.0.0.1:1,")))
    assert.equal("nil\n", (state:output [[print(ev.store("s"):get "k")]]))
    local away <close> = states.at "postgres://127.0.0.1:1,127.0.0.1:2/db"
    local result = away:start(TICKER):wait()
    assert.equal(1, result.code)
    assert.matches("port 1 [^\n]*port 2 ", result.stderr)
  end)

  it("does not take an error that is no outage for one", function()
    local state <close> = states.at(server:database())
    local child = state:start(TICKER)
    await_more(child)
    server:sql("ALTER TABLE evhost_history ADD CHECK (due < 0) NOT VALID", state.place)
    assert.equal(1, child:wait().code)
    assert.matches("23514", child:stderr())
    assert.not_matches("until it works again", child:stderr())
  end)

  it("goes on with other jobs, and with reads, while a job's row is locked", function()
    local state <close> = states.at(server:database())
    local child = state:start(TICKER .. [[
      local ended = ev.channel()
      local held = ev.job { name = "held", cron = "@reboot", run = function() ended:recv() end }
      await_file "locked"
      ended:close() -- its result has to wait for the lock, and nothing else must
      ev.sleep(0.01)
      io.stderr:write("records: ", #held:history(), "\n")]])
    await_more(child)
    state:await("held", "running")
    local lock =
      "BEGIN; SELECT FROM evhost_jobs WHERE name = 'held' FOR UPDATE; SELECT pg_sleep(100)"
    local holder <close> = server:session(lock, state.place)
    shell.eventually(function()
      return server:sql "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'" == "1"
    end)
    state:touch "locked"
    child:await "records: %d"
    await_more(child)
    assert.same({ "", "running" }, { holder:stderr(), state:summary "held" })
    server:sql "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    state:await("held", "^ok$")
    assert.not_matches("error", child:stderr())
  end)

  it("refuses to migrate, and says why, if a view depends on the old tables", function()
    local fixtures = require "spec.support.fixtures"
    local state <close> = states.at(fixtures.restore("state-1", "postgres"), "fixture")
    server:sql("CREATE VIEW mine AS SELECT name FROM evhost_jobs", state.place)
    local result = state:start(TICKER):wait()
    assert.same({ 1, 1 }, { result.code, fixtures.format(state.place) })
    assert.matches("other objects depend on it", result.stderr)
    assert.not_matches("a fault in evhost", result.stderr)
  end)
end)
