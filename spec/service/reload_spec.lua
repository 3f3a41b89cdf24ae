local processes = require "spec.support.processes"
local service = require "spec.support.service"
local shell = require "spec.support.shell"

local ONE, TWO = { "--workers", "1" }, { "--workers", "2" }

-- Greets with its version, and then echoes.
local function server(version)
  return ([[
    local server = assert(ev.listen("127.0.0.1:0", function(client)
      client:write "%s\n"
      for line in client:lines "L" do client:write(line) end
    end))
    say("%s", ev.pid(), server:address())
  ]]):format(version, version)
end

local function started(child)
  child:await "workers? ready"
  return child:await ":(%d+)\n"
end

local function await_exit_of(child, version)
  for _, pid in ipairs(service.await(child, 1, version .. " (%d+)")) do
    processes.await_death(pid)
  end
end

describe("a reload", function()
  it("moves to the new script, on the same socket, and lets connections finish", function()
    local child <close> =
      service.start(TWO, server "old" .. "ev.on_shutdown(function() say 'bye' end)")
    local port = started(child)
    local client = assert(service.connect(port))
    assert.equal("old", client:receive())
    service.rewrite(child, server "new")
    assert.equal("reloaded", service.reload(child))
    child:await "bye" -- from the worker that has no client
    client:send "still there\n"
    assert.equal("still there", client:receive())
    client:close()
    await_exit_of(child, "old")
    assert.equal("new", service.greeting(port))
    assert.equal(2, #service.matches(service.stop(child).stdout, "bye"))
  end)

  it("gives a connection the grace, and a job all the time that it needs", function()
    local job = [[
      ev.job { name = "slow", cron = "@reboot", run = function()
        say "running"
        repeat ev.sleep(0.005) until io.open "go"
      end }
    ]]
    local child <close> =
      service.start({ "--workers", "1", "--grace", "50ms" }, server "old" .. job)
    local client = assert(service.connect(started(child)))
    child:await "running"
    assert.equal("old", client:receive())
    assert.equal("reloaded", service.reload(child))
    require("socket").sleep(0.2)
    shell.write(child.home .. "/go", "")
    assert.same({ nil, "closed", "" }, { client:receive() })
    assert.matches("%[slow%] ok", service.stop(child).stderr)
  end)

  it("runs no job of a script that fails while loading, and no new @reboot job", function()
    local job = "ev.job { name = '%s', %s, run = function(run) say(run.name) end } "
    local old = job:format("old", "every = '1000d'")
    local child <close> = service.start(ONE, old)
    child:await "worker ready"
    service.rewrite(child, job:format("broken", "every = 0.01") .. "ev.sleep(0.1) error 'late'")
    assert.equal("reload failed", service.reload(child))
    local waits = job:format("boot", "cron = '@reboot'")
      .. job:format("soon", "at = ev.time() + 0.01")
      .. job:format("asked", "every = '1000d'")
      .. "ev.jobs().asked:trigger():join() ev.sleep(0.05)"
    service.rewrite(child, old .. waits)
    assert.equal("reloaded", service.reload(child))
    child:await "soon\n"
    assert.equal("asked\nsoon\n", service.stop(child).stdout)
  end)

  it("does not keep a stop waiting for the old workers' jobs", function()
    local code =
      "ev.job { name = 'j', cron = '@reboot', run = function() say 'on' ev.sleep(99) end }"
    local child <close> = service.start({ "--workers", "1", "--grace", "50ms" }, code .. server "v")
    child:await "on\n"
    assert.equal("reloaded", service.reload(child))
    assert.equal(0, service.stop(child).code)
    assert.same({ "interrupted" }, service.statuses(child))
  end)

  it("leaves the old workers serving and scheduling if the script is broken", function()
    local job = "ev.job { name = 'j', every = '%s', run = function() say 'tick' end } "
    local child <close> = service.start(TWO, job:format "20ms" .. server "old")
    local port = started(child)
    for cause, code in pairs {
      ["unexpected symbol"] = "x = = 1",
      ["after its job"] = job:format "1d" .. "error 'after its job'",
      ["only in one"] = server "half" .. "assert(ev.worker.id == 1, 'only in one')",
    } do
      service.rewrite(child, code)
      assert.equal("reload failed", service.reload(child))
      child:await(cause)
    end
    service.await(child, 2, "half %d")
    await_exit_of(child, "half")
    assert.equal("old", service.greeting(port))
    service.await(child, #service.matches(child:stdout(), "tick") + 3, "tick")
    service.rewrite(child, server "new")
    assert.equal("reloaded", service.reload(child))
  end)

  it("keeps the old workers until the new are ready", function()
    local child <close> = service.start(ONE, server "old")
    local port = started(child)
    service.rewrite(child, "say 'loading' repeat until io.open 'go' " .. server "new" .. "ev.run()")
    child:signal "HUP"
    child:await "loading"
    assert.equal("old", service.greeting(port))
    shell.write(child.home .. "/go", "")
    await_exit_of(child, "old")
    assert.equal("new", service.greeting(port))
  end)

  it("takes a top level that goes on waiting for the script's main loop", function()
    local child <close> = service.start(ONE, server "old")
    local port = started(child)
    service.rewrite(child, server "new" .. "while true do ev.sleep(1) end")
    assert.equal("reloaded", service.reload(child))
    await_exit_of(child, "old")
    assert.equal("new", service.greeting(port))
  end)

  it("gives up on a script that hangs when the next is asked for", function()
    local child <close> = service.start(ONE, server "old")
    local port = started(child)
    service.rewrite(child, "say('stuck', ev.pid()) os.execute 'sleep 100'")
    child:signal "HUP"
    child:await "stuck"
    service.rewrite(child, server "new")
    assert.equal("reload failed", service.reload(child))
    await_exit_of(child, "stuck")
    await_exit_of(child, "old")
    assert.equal("new", service.greeting(port))
  end)

  it("closes a socket that the new script does not ask for", function()
    local child <close> = service.start(ONE, server "old")
    local port = started(child)
    service.rewrite(child, "ev.every(9, print)")
    assert.equal("reloaded", service.reload(child))
    service.await_refusal(port)
  end)

  it("refuses no client, and loses and doubles no occurrence, 20 times over", function()
    local job = [[
      ev.job { name = "j", every = "10ms", catch_up = "all", overlap = "allow", run = function(run)
        ev.sleep(0.015)
        say("due", math.floor(run.due * 100 + 0.5))
      end }
    ]]
    local child <close> = service.start(TWO, job .. server "v")
    local port = started(child)
    local function count_fds()
      return shell.capture(("ls /proc/%d/fd | wc -l"):format(child.pid))
    end
    local fds = count_fds()
    for round = 1, 20 do
      child:signal "HUP"
      repeat
        assert.equal("v", service.greeting(port))
      until #service.matches(child:stderr(), "reloaded") == round
    end
    shell.eventually(function()
      return count_fds() == fds
    end, "the supervisor's fds to be closed")
    local dues = service.matches(service.stop(child).stdout, "due (%d+)")
    table.sort(dues)
    assert.is_true(#dues > 1)
    for i = 2, #dues do
      assert.equal(dues[i - 1] + 1, tonumber(dues[i]))
    end
    assert.equal(("ok"):rep(math.min(#dues, 1000)), table.concat(service.statuses(child)))
  end)
end)

describe("--watch", function()
  it("reloads when the script is replaced or written, and outlasts a broken one", function()
    local child <close> = service.start({ "--watch" }, server "one")
    local port = started(child)
    service.rewrite(child, "x = = 1")
    child:await "reload failed"
    service.rewrite(child, server "two")
    await_exit_of(child, "one")
    assert.equal("two", service.greeting(port))
    shell.write(child.script, "say 'appended'", "a")
    child:await "appended"
  end)

  it("runs a script that has ended again", function()
    local child <close> = service.start({ "--watch" }, "say('first', ev.pid())")
    await_exit_of(child, "first")
    service.rewrite(child, "say 'second'")
    child:await "second"
    assert.equal(0, service.stop(child).code)
  end)
end)
