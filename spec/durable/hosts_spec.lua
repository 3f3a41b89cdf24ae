-- Enqueued work across real processes.
local host = require "spec.support.host"
local shell = require "spec.support.shell"
local states = require "spec.support.state"

local function on(name)
  return { flags = { "--host", name } }
end

local function command(state, verb, ...)
  local argv = { host.path, verb, "--state", state.place, "--name", state.name, ... }
  local result = shell.run(argv, { cwd = state.folder })
  return result.stdout .. result.stderr
end

-- Starts a host that has declared its jobs when this returns.
local function serve(state, code, options)
  local child = state:start(code .. "\nready() print 'ready'", options)
  child:await "ready"
  return child
end

local NOTES = [[
  local notes = assert(io.open("notes", "a")); notes:setvbuf "line"
  local function note(...) notes:write(table.concat({ ... }, " ") .. "\n") end
]]

local function notes_of(state)
  return shell.read(state.folder .. "/notes") or ""
end

for _, kind in ipairs { "sqlite", "postgres" } do
  describe("hosts that share a state in " .. kind, function()
    local state

    before_each(function()
      state = states[kind]()
    end)

    after_each(function()
      local _ <close> = state
    end)

    it("wait for, send to, cancel and retry the runs of the host that has the job", function()
      local script = [[
        local double = ev.job { name = "double", hosts = { "b", "c" }, run = function(run)
          run.result = run.payload * 2
        end }
        local job = ev.job { name = "job", hosts = "A", keep = 1, run = function(run)
          run:log "hello"
          ev.store("s"):set("began", run.payload)
          if run.payload == "hangs" and run.attempt == 1 then ev.sleep(100) end
          local work = run.payload == "busy" and ev.spawn(ev.sleep, 100)
          run.result = run:call("double", double, run:receive "n")
          if work then work:cancel() end
        end }
      ]]
      serve(state, script, on "a")
      local output = state:output(script .. [[
        local function start(payload)
          local id = job:enqueue(payload, { key = payload })
          while ev.store("s"):get "began" ~= payload do ev.sleep(0.005) end
          return id
        end
        local function show(record) print(record.status, record.host, record.result) end
        for _, payload in ipairs { "suspends", "busy" } do
          local waiter = ev.spawn(job.wait, job, start(payload))
          repeat ev.sleep(0.005) until job:get(payload).steps[1]
          job:send(payload, "n", #payload)
          show(waiter:join())
        end
        local id = start "hangs"
        job:cancel_run(id)
        show(job:wait(id))
        job:send(id, "n", 1)
        job:retry(id)
        job:send(id, "n", 2)
        show(job:wait(id))
        print(job:wait(id).output:sub(1, 5), double:history()[1].host)
      ]], on "b")
      assert.equal("ok\ta\t16\nok\ta\t8\ncancelled\ta\tnil\nok\ta\t4\nhello\tb\n", output)
    end)

    it("spare from pruning what another host waits for", function()
      local script = [[local job = ev.job { name = "job", hosts = "a", keep = 1, run = nothing }]]
      local waiter = state:start(script .. [[
        local tasks, sum = {}, 0
        for i, id in ipairs(job:enqueue_all { 1, 2, 3, 4, 5, 6, 7, 8 }) do
          tasks[i] = ev.spawn(job.wait, job, id)
        end
        ev.sleep(0) ready() print "waiting"
        for _, task in ipairs(tasks) do sum = sum + task:join().payload end
        print("sum " .. sum)
      ]], on "b")
      waiter:await "waiting"
      state:start(script, on "a")
      assert.equal("36", waiter:await "sum (%d+)")
    end)

    it("keep to each limit together, give a key once, and lose no update", function()
      local script = NOTES
        .. [[
        local function holding(name)
          return function() note(name, 1) ev.sleep(0.002) note(name, -1) end
        end
        local list = {
          ev.job { name = "slots", concurrency = 2, run = holding "slots" },
          ev.job { name = "db1", locks = { db = 3 }, run = holding "db" },
          ev.job { name = "db2", locks = { db = 3, other = 5 }, run = holding "db" },
          ev.job { name = "lock1", run = holding "lock" },
          ev.job { name = "lock2", run = holding "lock" },
          ev.job { name = "rate", rate = { limit = 10, per = 0.1 }, run = nothing },
        }
        local once = ev.job { name = "once", run = function() note("once", 1) end }
        local store = ev.store "s"
        ready() print "ready" await_file("go" .. ev.pid())
        ev.group(function(group)
          for i = 1, 15 do
            group:spawn(once.enqueue, once, i, { key = "k" .. i, unique_for = "1h" })
            group:spawn(store.update, store, "n", function(n) return (n or 0) + 1 end)
            for _, job in ipairs(list) do
              group:spawn(function()
                local id = job:enqueue(i, { lock = job.name:match "^lock" })
                assert(job:wait(id).status == "ok")
              end)
            end
          end
        end)
        for i = 1, 15 do once:wait("k" .. i) end
        print "done"
      ]]
      local hosts = { state:start(script), state:start(script), state:start(script) }
      for _, step in ipairs { "ready", "done" } do
        for _, child in ipairs(hosts) do
          child:await(step)
        end
        for _, child in ipairs(hosts) do
          state:touch("go" .. child.pid)
        end
      end
      local held, most = {}, { slots = 2, db = 3, lock = 1, once = 15 }
      for name, change in notes_of(state):gmatch "(%a+) (%S+)" do
        held[name] = (held[name] or 0) + change
        assert(held[name] <= most[name], name)
      end
      assert.same({ slots = 0, db = 0, lock = 0, once = 15 }, held)
      local starts = {}
      for i, record in ipairs(state:history "rate") do
        starts[i] = record.started
      end
      table.sort(starts)
      assert.equal(45, #starts)
      for i = 11, #starts do
        -- Each host reckons the database's clock from its own, to within a round trip.
        assert.is_true(starts[i] - starts[i - 10] >= (kind == "sqlite" and 0.0999 or 0.05))
      end
      assert.equal("45\n", (state:output [[print(ev.store("s"):get "n")]]))
    end)

    it("suspend a run before its next step at a shutdown, and go on in that attempt", function()
      for _, isolate in ipairs { "false", "true" } do
        local script = NOTES
          .. [[
          local job = ev.job { name = "job", rescue = 0, isolate = ]]
          .. isolate
          .. [[, run = function(run)
            run:step("a", function() note "a" await_file "go" ev.sleep(0.05) end)
            run:step("b", note, "b")
          end }
        ]]
        os.remove(state.folder .. "/notes")
        local first = state:start(script .. [[
          job:enqueue(nil, { key = "k" })
        ]])
        shell.eventually(function()
          return notes_of(state) == "a\n"
        end)
        first:signal "TERM"
        shell.eventually(function()
          local opened <close> = state:open()
          local hosts = "SELECT id FROM evhost_hosts WHERE pid = %d AND scheduling_since IS NULL"
          return opened.db:execute(hosts:format(first.pid))[1]
        end)
        state:touch "go"
        assert.same({ 0, "a\n" }, { first:wait().code, notes_of(state) })
        local output = state:output(script .. [[print(job:wait("k").status, job:get("k").attempt)]])
        assert.same({ "ok\t1\n", "a\nb\n" }, { output, notes_of(state) })
      end
    end)

    it("give each its own job for hosts = '*'", function()
      local script = [[
        ev.job { name = "each", cron = "@reboot", hosts = "*", run = function(run)
          run.state.n = (run.state.n or 0) + 1
          run.result = run.state.n
        end, on_success = function(run) print(run.name .. " " .. run.result) ev.exit(0) end }
      ]]
      local outputs = {}
      for i, name in ipairs { "a", "a", "b" } do
        outputs[i] = state:start(script, on(name)):wait().stdout
      end
      assert.same({ "each 1\n", "each 2\n", "each 1\n" }, outputs)
    end)

    it("hold enqueued work through a pause, and count it in the status", function()
      local script =
        [[local job = ev.job { name = "job", run = function(run) assert(run.payload) end }]]
      serve(state, script .. " job:wait((job:enqueue(false)))")
      local path = host.script(script)
      assert.matches("paused", command(state, "pause", path, "job"))
      state:output [[ev.enqueue("job", true) ev.enqueue("job", true)]]
      assert.matches("2 waiting, 0 running, 1 failed", command(state, "status", path))
      command(state, "resume", path, "job")
      state:await("job", "^failed, ok, ok$")
    end)
  end)
end

describe("a job with no schedule", function()
  it("keeps the loop alive until it is cancelled, also under plain Lua", function()
    local script = [[
      local job = ev.job { name = "job", run = function(run) print(run.payload) end }
      ev.after(0.05, function() job:wait((job:enqueue "alive")) job:cancel() end):unref()
      ev.run()
    ]]
    for _, plain in ipairs { false, true } do
      local env = { EVHOST_STATE = shell.folder() .. "/state.db" }
      assert.equal("alive\n", host.output(script, { plain = plain, env = env }))
    end
  end)
end)

describe("a command", function()
  it("gets its run in its environment, and never in its text", function()
    local state <close> = states.sqlite()
    local output = state:output [[
      local job = ev.job { name = "job", ok_codes = { 3 }, command = [=[
        echo "$EVHOST_RUN_ID $EVHOST_DUE ${EVHOST_PAYLOAD-unset}" $(wc -c <"$EVHOST_PAYLOAD_FILE")
        echo "$EVHOST_PAYLOAD_FILE" >>files; exit 3]=] }
      for _, payload in ipairs { "$(touch x) '", ("x"):rep(65535), false } do
        local record = job:wait((job:enqueue(payload or nil)))
        local id, due, rest = record.output:match "(%S+) (%S+) (.*)"
        assert(tonumber(id) == record.id and math.abs(due - record.due) < 1e-5)
        io.write(record.status, " ", rest)
      end
      print(io.open(io.lines "files" ()) == nil, io.open "x")
    ]]
    assert.matches('^ok "$%(touch x%) \'" 14\nok unset 65537\nok unset 0\ntrue\tnil', output)
  end)

  it("can read its payload as the user that it runs as", function()
    local state <close> = states.sqlite()
    local user = shell.capture "id -u" == "0\n" and "nobody" or shell.capture("id -un"):match "%S+"
    local output = state:output(([[
      local words = { "sh", "-c", 'cat "$EVHOST_PAYLOAD_FILE"', user = %q, cwd = "/" }
      local job = ev.job { name = "job", command = words }
      io.write(job:wait((job:enqueue(42))).output)
    ]]):format(user))
    assert.equal("42\n", output)
  end)
end)

describe("a script that is only being read", function()
  local SCRIPT = [[
    local job = ev.job { name = "job", run = function() io.open("ran", "w") end }
    job:send(job:enqueue(1), "name", 1)
    job:enqueue_all { 1, 2 }
    ev.enqueue("job") ev.enqueue("another script's")
    ev.store("s"):update("n", function() return 1 end)
  ]]

  it("enqueues and stores nothing", function()
    local state <close> = states.sqlite()
    for _, verb in ipairs { "check", "next" } do
      local env = { EVHOST_STATE = state.place }
      local result = shell.run(
        { host.path, verb, host.script(SCRIPT) },
        { cwd = state.folder, env = env }
      )
      assert.equal(0, result.code, result.stderr)
    end
    assert.same({}, { shell.read(state.place), (shell.read(state.folder .. "/ran")) })
  end)
end)

describe("evhost run", function()
  it("takes a run through its sleeps and calls, with no service", function()
    local state <close> = states.sqlite()
    local path = host.script [[
      local retry = { times = 1, backoff = 0.01 }
      local part = ev.job { name = "part", retry = retry, run = function(run)
        run:sleep("nap", 0.01)
        run.result = run.attempt == 2 and run.payload or error "once"
      end }
      ev.job { name = "job", cron = "@yearly", run = function(run)
        print("got " .. run:call("a", part, "x", { lock = "l" }) .. run:call("b", part, "y"))
      end }
    ]]
    assert.matches("got xy\n", command(state, "run", path, "job"))
  end)
end)
