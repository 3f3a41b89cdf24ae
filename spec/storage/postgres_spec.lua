local host = require "spec.support.host"
local postgres = require "spec.support.postgres"
local shell = require "spec.support.shell"
local socket = require "socket"
local states = require "spec.support.state"

local TICKER = [[
  ev.job { name = "job", every = "20ms", run = function(run)
    print(("%.3f 1"):format(run.due))
  end }]]

describe("state in PostgreSQL #slow", function()
  local server = postgres.shared()

  local function refusal(url, flags)
    local run = host.run(
      TICKER .. ":trigger():join() ev.exit(0)",
      { cwd = shell.folder(), flags = { "--state", url, table.unpack(flags or { "--name", "x" }) } }
    )
    assert.same({ true, "" }, { run.code > 0, run.stdout })
    return run.stderr
  end

  it("needs a name", function()
    assert.matches("needs %-%-name", refusal(server.url, {}))
  end)

  it("is refused and left untouched if it is newer", function()
    local state <close> = states.at(server:database())
    state:output "ev.store('s'):get('k')"
    server:sql("UPDATE evhost_schema SET version = 3", state.place)
    assert.matches("a newer evhost", refusal(state.place))
    assert.matches("a newer evhost", select(2, state:open()))
    assert.equal(state.name, server:sql("SELECT name FROM evhost_namespaces", state.place))
  end)

  it("is refused and left untouched if another program has a table of its name", function()
    local url = server:database()
    server:sql("CREATE TABLE evhost_runs (id int)", url)
    assert.matches("evhost_runs", refusal(url))
    assert.equal("evhost_runs", server:sql("SELECT relname FROM pg_stat_user_tables", url))
    assert.matches("no evhost has used", select(2, states.at(url):open()))
  end)

  it("shows no password, whatever is wrong", function()
    local address = "127.0.0.1:" .. server.port
    for _, url in ipairs {
      "postgres://evhost:hunter2@%s/postgres",
      "postgresql://evhost@%s/postgres?password=hunter2",
      "postgres://evhost@%s/postgres?sslpassword=hunter2&nonsense=1",
      "postgres://evhost:a@hunter2@%s/postgres",
      "postgres://evhost:hunter2/a@%s/postgres",
      "postgres://evhost:hunter2?a@%s/postgres",
      "postgres://evhost:hunter2%%zz@%s/postgres",
      "postgres://evhost@%s/postgres&password=hunter2",
      "postgres://evhost@%s/postgres?user=evhost;password=hunter2",
      "postgres:/evhost:hunter2@%s/postgres",
      "postgress://evhost:hunter2@%s/postgres",
      " postgres://evhost:hunter2@%s/postgres",
      "host=%s password=hunter2",
    } do
      assert.not_matches("hunter2", refusal(url:format(address)))
    end
    local state <close> = states.postgres()
    local _, log = state:output "ev.store('s'):get('k')"
    assert.matches("state: postgres://evhost@" .. address .. "/postgres", log, 1, true)
    assert.not_matches(server.password, log .. select(2, states.postgres():open()))
  end)

  it("goes by the database's clock", function()
    for _, skew in ipairs { "+2h", "-2h" } do
      local state <close> = states.postgres()
      local began = socket.gettime()
      local child = state:start(TICKER, require("spec.support.faketime").new(skew).options)
      state:await("job", "ok.*ok.*ok")
      child:signal("TERM")
      child:wait()
      for _, record in pairs(state:audit("job", 0.02)) do
        assert.is_true(began - 1 < record.due and record.due <= record.started)
        assert.is_true(record.finished < socket.gettime() + 1)
      end
    end
  end)

  local LONG = [[
    ev.configure { lease = "2s" }
    ev.job { name = "job", every = "1000d", retry = { times = 1, backoff = 0 }, run = function(run)
      local _ <close> = setmetatable({}, { __close = function() print("left", run.attempt) end })
      print("began", run.attempt)
      run.state.attempt = run.attempt
      await_file("go" .. run.attempt)
    end }]]

  it("gives a frozen host's run to another, and lets it change nothing afterwards", function()
    local state <close> = states.postgres()
    local frozen = state:start(LONG .. ":trigger()")
    frozen:await("began")
    frozen:signal("STOP")
    local other = state:start(LONG)
    other:await("began\t2")
    state:touch("go1")
    frozen:signal("CONT")
    frozen:await("left\t1")
    frozen:await("joining again")
    assert.equal("interrupted, running #2", state:summary("job"))
    state:touch("go2")
    state:await("job", "^interrupted, ok #2$")
    assert.equal(2, #state:ask("hosts"))
  end)

  it("starts nothing while the database is away, stops its runs, and then catches up", function()
    local state <close> = states.postgres()
    local child = state:start(LONG .. ":trigger() " .. TICKER:gsub('"job"', '"tick"'))
    child:await("began")
    state:await("tick", "ok")
    server:stop()
    local _ <close> = setmetatable({}, {
      __close = function()
        return server.process or server:start()
      end,
    })
    child:await("cannot write the state")
    local stopped = socket.gettime()
    child:await("left\t1")
    local returned = socket.gettime()
    server:start()
    state:await("job", "^interrupted, running #2$")
    state:await("tick", "missed.*ok")
    state:touch("go2")
    child:signal("TERM")
    assert.equal(0, child:wait().code)
    for _, record in pairs(state:audit("tick", 0.02)) do
      assert.is_true(record.started < stopped or record.started > returned)
    end
    assert.not_matches(server.password, child:stderr())
  end)

  -- A relay that passes on a COMMIT and hangs up before the answer, for a few of the first.
  local RELAY = [[
    local commits = 0
    local function chunks(stream) return function() return stream:recv() end end
    print(ev.listen("127.0.0.1:0", function(client)
      local server <close> = assert(ev.connect("127.0.0.1:" .. arg[1]))
      ev.group(function(group)
        group:spawn(function()
          for bytes in chunks(server) do
            commits = commits + (bytes:find("COMMIT\0") and 1 or 0)
            if bytes:find("COMMIT\0") and commits % 5 == 0 and commits < 40 then break end
            client:write(bytes)
          end
          group:cancel()
        end)
        for bytes in chunks(client) do server:write(bytes) end
        group:cancel()
      end)
    end):address())]]

  it("neither loses nor repeats a claim whose commit was not acknowledged", function()
    local relay <close> = host.start(RELAY, { args = { server.port } })
    local state <close> = states.postgres()
    local relayed = server.url:gsub("127.0.0.1:%d+", relay:await("127.0.0.1:%d+"))
    local through <close> = states.at(relayed, state.name)
    local child = through:start(TICKER)
    child:await(("%d 1\n[%d.]*"):rep(45))
    child:signal("TERM")
    child:wait()
    assert.matches("cannot write the state", child:stderr())
    local records = state:audit("job", 0.02)
    for key in child:stdout():gmatch("[^\n]+") do
      assert.equal("ok", records[key].status)
      records[key] = nil
    end
    assert.same({}, records)
  end)
end)
