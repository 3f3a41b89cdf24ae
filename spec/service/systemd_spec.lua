local service = require "spec.support.service"
local shell = require "spec.support.shell"
local unix = require "socket.unix"

-- Stands in for systemd. `next` skips the watchdog's notices, unless it is asked for one.
local function manager(variables)
  local path, receiver = shell.folder() .. "/notify", unix.dgram()
  assert(receiver:bind(path))
  receiver:settimeout(30)
  local self = { options = { env = variables or {} }, receiver = receiver }
  self.options.env.NOTIFY_SOCKET = path
  function self.next(wants_watchdog)
    local notice
    repeat
      notice = assert(receiver:receive())
    until (notice == "WATCHDOG=1") == (wants_watchdog or false)
    return notice
  end
  return self
end

describe("under systemd", function()
  for name, flags in pairs { ["a single host"] = {}, ["a supervisor"] = { "--workers", "2" } } do
    it(name .. " is ready after its top level, feeds the watchdog, and says it stops", function()
      local systemd = manager { WATCHDOG_USEC = 1500000 }
      local child <close> = service.start(
        flags,
        [[
        ev.job { name = "j", every = "1d", run = print }
        ev.sleep(0.02)
        say("loaded", os.getenv "NOTIFY_SOCKET" or "and hidden")
      ]],
        systemd.options
      )
      assert.matches("^READY=1\nSTATUS=", systemd.next())
      assert.matches("loaded and hidden", child:stdout())
      assert.truthy(shell.read(child.home .. "/state.db"))
      systemd.next(true)
      child:signal "TERM"
      assert.equal("STOPPING=1", systemd.next())
      assert.equal(0, child:wait().code)
    end)

    it(name .. " that cannot start is never ready", function()
      local systemd = manager()
      assert.equal(1, service.start(flags, "error 'no'", systemd.options):wait().code)
      systemd.receiver:settimeout(0)
      assert.not_matches("READY", systemd.receiver:receive() or "")
    end)
  end

  it("a reload is announced, and ends in readiness even if it fails", function()
    local systemd = manager()
    local child <close> = service.start({ "--workers", "1" }, "ev.every(9, print)", systemd.options)
    assert.equal("READY=1\nSTATUS=1 worker", systemd.next())
    for _, status in ipairs { "1 worker$", ".*reload failed" } do
      child:signal "HUP"
      assert.matches("^RELOADING=1\nMONOTONIC_USEC=%d+$", systemd.next())
      assert.matches("^READY=1\nSTATUS=" .. status, systemd.next())
      service.rewrite(child, "x = = 1")
    end
  end)

  it("a worker that holds its loop for the watchdog's time is replaced", function()
    local child <close> = service.start(
      { "--workers", "1" },
      "say 'started' " .. service.later "os.execute 'sleep 100'",
      manager({ WATCHDOG_USEC = 300000 }).options
    )
    service.await(child, 2, "started")
    assert.matches("worker 1 has held its loop for 0.3 s", child:stderr())
  end)

  it("a watchdog that is meant for another process is not fed", function()
    local systemd = manager { WATCHDOG_USEC = 3000, WATCHDOG_PID = 1 }
    service.start({}, service.later "print()", systemd.options):wait()
    assert.matches("^READY=1", systemd.receiver:receive())
    assert.equal("STOPPING=1", systemd.receiver:receive())
  end)

  it("a socket that is not there costs one warning", function()
    local env = { NOTIFY_SOCKET = shell.folder() .. "/none", WATCHDOG_USEC = 3000 }
    local result = service.start({}, "ev.after(0.05, say, 'ran')", { env = env }):wait()
    assert.equal("ran\n", result.stdout)
    assert.equal(1, #service.matches(result.stderr, "cannot notify"))
  end)

  it("the unit file is valid", function()
    local result = shell.run { "systemd-analyze", "verify", "scripts/evhost.service" }
    assert.equal(0, result.code, result.stderr)
    assert.not_matches("evhost.service", result.stderr)
  end)
end)

describe("as process 1", function()
  local unshare = { "unshare", "--pid", "--fork", "--mount-proc", "--kill-child" }
  if shell.capture "id -u" ~= "0\n" then
    table.insert(unshare, "--map-root-user")
  end
  if select(2, shell.capture(table.concat(unshare, " ") .. " true 2>&1")) ~= 0 then
    pending "needs the right to make a process namespace"
    return
  end

  for name, flags in pairs { ["a single host"] = {}, ["a supervisor"] = { "--workers", "1" } } do
    it(name .. " reaps orphans, keeps its children's statuses, and obeys SIGTERM", function()
      local child <close> = service.start(
        flags,
        [[
        local orphan = ev.exec { "sh", "-c", "sleep 0.01 >/dev/null 2>&1 & echo $!" }.stdout
        repeat ev.sleep(0.005) until not ev.kill(tonumber(orphan), 0)
        say("statuses", select(3, os.execute "exit 3"), ev.exec { "false", check = false }.code)
        ev.on_shutdown(function() say "hook" end)
        ev.every(9, print)
        say "waiting"
      ]],
        { through = unshare }
      )
      child:await "waiting"
      os.execute(
        "kill -TERM " .. shell.read(("/proc/%d/task/%d/children"):format(child.pid, child.pid))
      )
      local result = child:wait()
      assert.equal("statuses 3 1\nwaiting\nhook\n", result.stdout)
      assert.equal(0, result.code)
    end)
  end

  it("exits with the script's status", function()
    assert.equal(7, service.start({}, "ev.exit(7)", { through = unshare }):wait().code)
  end)
end)
