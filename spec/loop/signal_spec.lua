local ev = require "evhost"
local host = require "spec.support.host"
local loop = require "spec.support.loop"
local shell = require "spec.support.shell"

local raised = loop.raised

describe("ev.signal #loop", function()
  it("tells every listener, however each named the signal", function()
    local names = ev.channel(3)
    for _, name in ipairs { "SIGHUP", "hup", 1 } do
      ev.signal(name, function(given)
        names:send(given)
      end)
    end
    assert.is_true(ev.kill(ev.pid(), "Hup"))
    assert.same({ "SIGHUP", "SIGHUP", "SIGHUP" }, { names:recv(), names:recv(), names:recv() })
    for _, listener in ipairs(ev.handles()) do
      listener:cancel()
    end
  end)

  it("does not lose one signal in a flood of another", function()
    local arrived = ev.channel(1)
    local _ <close> = ev.signal("USR1", function() end)
    local _ <close> = ev.signal("USR2", function(name)
      arrived:send(name)
    end)
    for _ = 1, 20000 do
      ev.kill(ev.pid(), "USR1")
    end
    ev.kill(ev.pid(), "USR2")
    assert.equal("SIGUSR2", arrived:recv())
  end)

  it("puts back what the signal did before", function()
    local code = 'ev.signal("HUP", print):cancel(); ev.kill(ev.pid(), "HUP"); print "alive"'
    assert.equal("alive\n", host.output(code, { before = "trap '' HUP" }))
    assert.equal(129, shell.run({ "env", "--default-signal", host.path, host.script(code) }).code)
  end)

  it("refuses signals that cannot be caught, and unknown ones", function()
    assert.matches("SIGKILL cannot be caught", raised(ev.signal, "SIGKILL", print))
    assert.matches("SIGSEGV cannot be caught", raised(ev.signal, "segv", print))
    assert.matches("unknown signal 'SIGFOO'", raised(ev.signal, "SIGFOO", print))
    assert.matches("unknown signal '999'", raised(ev.signal, 999, print))
  end)
end)

describe("ev.kill", function()
  it("returns the failure for a process that is not there", function()
    assert.same({ nil, "kill 2147483647: no such process", "ESRCH" }, { ev.kill(2147483647, 0) })
    assert.matches("not a process id", raised(ev.kill, -1, 0))
  end)
end)

describe("SIGPIPE", function()
  for _, plain in ipairs { false, true } do
    it("neither kills nor is ignored in children, plain=" .. tostring(plain), function()
      local script = host.script [[
        local reader, writer = ev.pipe()
        reader:close()
        print((select(3, writer:write("x"))))
        ev.sleep(0.001)
        print(os.execute("kill -s PIPE $$"))]]
      local result =
        shell.run { "env", "--default-signal", plain and "lua5.4" or host.path, script }
      assert.equal("EPIPE\nnil\tsignal\t13\n", result.stdout)
    end)
  end

  it("shuts the host down when nobody reads its output any more", function()
    local script = host.script 'ev.every(0.001, print, "line")'
    local command = ("env --default-signal %s %s | head -n 1"):format(host.path, script)
    assert.equal("line\n", (shell.capture(command)))
  end)
end)

describe("SIGHUP", function()
  local SCRIPT = [[
    ev.on_shutdown(function()
      print "stopping"
      ev.sleep(0.05)
      ev.kill(ev.pid(), "SIGHUP")
      ev.sleep(0.01)
      print "stopped"
    end)
    ev.kill(ev.pid(), "SIGHUP")
    ev.sleep(%s)
    print "went on"]]

  it("shuts the host down in order, however often it comes", function()
    local result = host.run(SCRIPT:format(100))
    assert.same({ 129, "stopping\nstopped\n" }, { result.code, result.stdout })
  end)

  it("stays ignored under nohup", function()
    local output = host.output(SCRIPT:format(0.01), { before = "trap '' HUP" })
    assert.equal("went on\nstopping\nstopped\n", output)
  end)
end)
