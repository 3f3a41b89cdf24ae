local host = require "spec.support.host"
local shell = require "spec.support.shell"
local socket = require "socket"
local sqlite = require "evhost.sqlite"
local statefile = require "evhost.statefile"
local states = require "spec.support.state"

local COUNT = [[
  local store = ev.store "s"
  store:set("n", (store:get "n" or 0) + 1)
  print(store:get "n")]]

local TICKER = [[
  ev.job { name = "job", every = "20ms", run = function(run)
    print(("%.3f 1"):format(run.due))
  end }]]

local function execute(path, sql)
  assert(statefile.create(path))
  local db = sqlite.open(path)
  assert(db:script(sql))
  db:close()
end

local function listing(folder)
  return (shell.capture("cd " .. shell.quote(folder) .. " && find . -mindepth 1 | sort"))
end

describe("where the state is", function()
  local function at_home(folder, more)
    local env = { XDG_STATE_HOME = folder, EVHOST_STATE = "" }
    for name, value in pairs(more or {}) do
      env[name] = value
    end
    return { env = env }
  end

  it("is by default a private file for each script", function()
    local folder, script = shell.folder(), host.script(COUNT)
    assert.equal("1\n", shell.run({ host.path, script }, at_home(folder)).stdout)
    local second = shell.run({ host.path, script }, at_home(folder))
    assert.equal("2\n", second.stdout)
    assert.matches(folder .. "/evhost/script-", second.stderr, 1, true)
    assert.equal("1\n", host.output(COUNT, at_home(folder)))
    assert.equal("", shell.capture("find " .. folder .. "/evhost -perm /077"))
  end)

  it("is under ~/.local/state without XDG_STATE_HOME", function()
    local folder = shell.folder()
    host.output(COUNT, at_home("", { HOME = folder }))
    assert.matches("%.local/state/evhost/script%-%x+%.db\n", listing(folder))
  end)

  it("is the same for the script under plain Lua", function()
    local folder, script = shell.folder(), host.script(COUNT)
    assert.equal("1\n", shell.run({ "lua5.4", script }, at_home(folder)).stdout)
    assert.equal("2\n", shell.run({ host.path, script }, at_home(folder)).stdout)
  end)

  it("is not opened by a script that does not need it, or by -e and -", function()
    local folder, code = shell.folder(), 'local ev = require "evhost" ' .. COUNT
    host.output("ev.sleep(0)", at_home(folder))
    assert.equal("1\n", shell.run({ host.path, "-e", code }, at_home(folder)).stdout)
    local piped = at_home(folder)
    piped.stdin = code
    assert.equal("1\n", shell.run({ host.path, "-" }, piped).stdout)
    assert.equal("", listing(folder))
  end)

  it("is chosen by --state, then EVHOST_STATE, then ev.configure", function()
    local folder = shell.folder()
    local script = 'ev.configure { state = "configured.db" } ' .. COUNT
    local function chosen(variable, flags)
      local run =
        host.run(script, { cwd = folder, env = { EVHOST_STATE = variable }, flags = flags })
      return run.stderr:match("(%a+)%.db %(new%)")
    end
    assert.equal("flag", chosen("variable.db", { "--state", "flag.db" }))
    assert.equal("variable", chosen("variable.db"))
    assert.equal("configured", chosen(""))
    assert.is_nil(chosen("memory"))
  end)

  it("cannot be changed once it is open", function()
    local run = host.run(COUNT .. " ev.configure { state = 'memory' }", at_home(shell.folder()))
    assert.matches("script.lua:3: ev.configure: the state is already open", run.stderr)
  end)

  it("stays the same when a link in the script's path is switched", function()
    local folder, options = shell.folder(), at_home(shell.folder())
    local function release()
      local target = host.script(COUNT):match("(.*)/")
      assert(os.execute(("ln -sfn %s %s/current"):format(target, folder)))
    end
    release()
    assert.equal("1\n", shell.run({ host.path, folder .. "/current/script.lua" }, options).stdout)
    release()
    options.cwd = folder .. "/current"
    assert.equal("2\n", shell.run({ host.path, "./script.lua" }, options).stdout)
  end)

  it("ends the host at the start if it cannot be written", function()
    local file = shell.write(shell.folder() .. "/file", "")
    for _, place in ipairs { file .. "/state.db", shell.folder() } do
      local run = host.run(TICKER, { flags = { "--state", place } })
      assert.same({ 1, "" }, { run.code, run.stdout })
      assert.matches("cannot use the state at " .. place, run.stderr, 1, true)
    end
  end)

  it("cannot be a FIFO, or the name of a folder", function()
    local folder = shell.folder()
    assert(os.execute("mkfifo " .. folder .. "/fifo"))
    for place, why in pairs { fifo = "not a regular file", ["new/"] = "names a folder" } do
      for _, command in ipairs { "status", "--workers=1" } do
        local run = host.run(TICKER, { flags = { command, "--state", folder .. "/" .. place } })
        assert.equal(1, run.code)
        assert.matches(why, run.stderr)
      end
    end
    assert.equal("./fifo\n", listing(folder))
  end)

  it("raises from ev.run under plain Lua if it cannot be written", function()
    local options = { plain = true, env = { EVHOST_STATE = shell.folder() } }
    assert.matches(
      "^false\t.*cannot use the state",
      host.output(TICKER .. " print(pcall(ev.run))", options)
    )
  end)
end)

describe("a state file", function()
  local function used()
    local state = states.sqlite()
    state:output [[
      local job = ev.job { name = "job", every = "1000d", overlap = "allow", run = nothing }
      for _ = 1, 500 do job:trigger() end
      job:trigger():join()]]
    return state
  end

  local function assert_refused(state, why)
    local before = shell.read(state.place)
    local run = state:start(TICKER):wait()
    assert.same({ 1, "" }, { run.code, run.stdout })
    assert.matches("cannot use the state at .*state.db: .*" .. why, run.stderr)
    assert.is_true(before == shell.read(state.place))
  end

  it("is refused and left untouched if it is no database", function()
    local state <close> = states.sqlite()
    for _, text in ipairs { ("my notes\n"):rep(100), "x" } do
      shell.write(state.place, text)
      assert_refused(state, "not a database")
      assert.equal("./state.db\n", listing(state.place:match("(.*)/")))
    end
  end)

  it("is refused and left untouched if it is another program's", function()
    local state <close> = states.sqlite()
    execute(state.place, "CREATE TABLE orders (id); INSERT INTO orders VALUES (1)")
    assert_refused(state, "another program's")
    assert.matches("another program's", select(2, state:open()))
    assert.equal("./state.db\n", listing(state.place:match("(.*)/")))
  end)

  it("is refused and left untouched if it is newer", function()
    local state <close> = used()
    execute(state.place, "PRAGMA user_version = 3")
    assert_refused(state, "a newer evhost")
    assert.matches("a newer evhost", select(2, state:open()))
  end)

  it("is refused and left untouched if it is cut short or overwritten", function()
    local state <close> = used()
    local bytes = shell.read(state.place)
    shell.write(state.place, bytes:sub(1, -8193))
    assert_refused(state, "malformed")
    shell.write(state.place, bytes:sub(1, -4097) .. ("\xff"):rep(4096))
    assert_refused(state, "malformed")
  end)

  local function lock(state)
    local db = sqlite.open(state.place)
    shell.eventually(function()
      return db:script "BEGIN IMMEDIATE"
    end)
    return db
  end

  it("that another host is making is waited for in silence", function()
    local state <close> = states.sqlite()
    statefile.create(state.place)
    local db = lock(state)
    local child = state:start('print "opening" ' .. COUNT)
    local began = child:await("opening") and socket.gettime()
    socket.sleep(0.1)
    db:close()
    local was_brief = socket.gettime() - began < 0.5
    local run = child:wait()
    assert.equal("opening\n1\n", run.stdout)
    assert.is_false(was_brief and run.stderr:find("locked") ~= nil)
  end)

  -- `obstruct` returns the function that clears the way again.
  local function assert_outlasts(obstruct, why)
    local state <close> = states.sqlite()
    local child = state:start(TICKER .. [[
      ev.signal("USR1", function() ev.after(0.01, print, "the loop is free") end)]])
    state:await("job", "ok")
    local clear = obstruct(state, child)
    child:await("cannot write the state at .*" .. why)
    child:signal("USR1")
    child:await("the loop is free\n$")
    clear()
    child:await("works again")
    state:await("job", "missed.*ok, ok")
    child:signal("TERM")
    local started = {}
    for key in child:wait().stdout:gmatch("([%d.]+ 1)\n") do
      started[#started + 1] = key
    end
    local recorded = {}
    for key, record in pairs(state:audit("job", 0.02)) do
      recorded[#recorded + 1] = record.status == "ok" and key
    end
    table.sort(recorded)
    assert.same(recorded, started)
  end

  it("that is locked is tried again, and nothing starts meanwhile", function()
    assert_outlasts(function(state)
      local db = lock(state)
      return function()
        db:close()
      end
    end, "locked")
  end)

  it("that cannot grow is tried again, and nothing starts meanwhile", function()
    assert_outlasts(function(_, child)
      local limit = "prlimit --pid " .. child.pid .. " --fsize=%s:"
      assert(os.execute(limit:format(256 << 10)))
      return function()
        assert(os.execute(limit:format("unlimited")))
      end
    end, "disk")
  end)

  it("that is locked at a shutdown is waited for if a result would be lost", function()
    local state <close> = states.sqlite()
    local child = state:start [[
      ev.job { name = "job", cron = "@reboot", run = function() await_file "go" ev.exit(0) end }]]
    state:await("job", "running")
    local db = lock(state)
    state:touch("go")
    child:await("cannot write the state")
    socket.sleep(0.1)
    db:close()
    assert.same({ 0, "ok" }, { child:wait().code, state:summary("job") })
  end)

  it("leaves its runs to a frozen host, and takes them from a dead one", function()
    local state <close> = states.sqlite()
    local script = [[
      local job = ev.job { name = "job", every = "1000d", run = function() ev.sleep(1000) end }
      print(job:trigger():join().status)]]
    local owner = state:start(script)
    state:await("job", "running")
    owner:signal("STOP")
    local other = state:start(script)
    other:await("skipped")
    socket.sleep(0.1)
    assert.equal("skipped, running", state:summary("job"))
    owner:signal("KILL")
    other:await("interrupted: its host stopped")
  end)

  it("has each run of a burst that is due together, and none starts early", function()
    local state <close> = states.sqlite()
    local printed = state:output [[
      local due, runs, ended = ev.time() + 0.3, 0, ev.channel(1500)
      ev.on_job(function(record) ended:send(record.status) end)
      for i = 1, 1500 do
        ev.job { name = "job" .. i, at = due, run = function(run)
          runs = runs + (ev.time() >= run.due and 1 or 1e6)
        end }
      end
      local missed = 0 -- where declaring them took too long
      for _ = 1, 1500 do missed = missed + (ended:recv() == "missed" and 1 or 0) end
      print(runs + missed)]]
    assert.equal("1500\n", printed)
    assert.equal(1500, #state:history())
  end)

  it("is not written to while the jobs are idle", function()
    local state <close> = states.sqlite()
    state
      :start([[ev.job { name = "job", every = "1000d", run = nothing } ready() print "ready"]])
      :await("ready")
    local before = shell.read(state.place .. "-wal")
    socket.sleep(1.2)
    assert.is_true(before == shell.read(state.place .. "-wal"))
  end)
end)
