local host = require "spec.support.host"
local processes = require "spec.support.processes"
local shell = require "spec.support.shell"

-- Each prints the id of a process that is in another group than the command.
local SLEEPER = "sh -c 'echo pid $$; exec sleep 100'"
local COMMANDS = {
  ["under timeout"] = ("timeout 100 %s; true"):format(SLEEPER),
  ["of a shell with job control"] = ("set -m; %s & wait"):format(SLEEPER),
  ["with a misleading name"] = [[set -m; sh -c 'printf "x) R 0 0 0\nx" >/proc/$$/comm
    echo pid $$; sleep 100; true' & wait]],
  ["that ignores SIGTERM"] = ("set -m; trap '' TERM; %s & wait"):format(SLEEPER),
}

for _, plain in ipairs { false, true } do
  local function output(code, ...)
    return host.output(processes.HELPERS .. code, { plain = plain, args = { ... } })
  end

  describe("a child's session" .. (plain and " under plain Lua" or ""), function()
    for name, command in pairs(COMMANDS) do
      it("is dead when a cancelled command returns, with a process " .. name, function()
        local code = [[
          local text, pid, task = ...
          task = ev.spawn(ev.exec, { "bash", "-c", text, kill_after = 0.05, stdout = function(line)
            pid = line:match "%d+"
            task:cancel()
          end })
          task:join()
          print(is_alive(pid))]]
        assert.equal("false\n", output(code, command))
      end)

      it("dies with a killed host, with a process " .. name, function()
        local code = [[ev.exec { "bash", "-c", ..., stdout = io.stdout }]]
        local child <close> = host.start(code, { plain = plain, args = { command } })
        local pid = child:await "pid (%d+)\n"
        child:signal "KILL"
        processes.await_death(pid)
      end)
    end

    it("dies with a host that is killed the moment it has begun", function()
      local command = "set -m; sh -c 'echo pid $$; kill -9 $0; exec sleep 60' $PPID & wait"
      local code = [[ev.exec { "bash", "-c", ..., stdout = io.stdout }]]
      for _ = 1, 10 do
        local child <close> = host.start(code, { plain = plain, args = { command } })
        processes.await_death(child:await "pid (%d+)\n")
      end
    end)

    it("gets SIGTERM before SIGKILL, and what process:kill sends", function()
      local code = [[
        local listener = "trap 'echo USR1' USR1; trap 'echo TERM; exit' TERM; echo ready; "
          .. "while :; do sleep 0.01; done"
        local shell = ev.process { "bash", "-c", 'set -m; trap : USR1; sh -c "$0" & wait; wait',
          listener, kill_after = 60 }
        shell.stdout:read()
        shell:kill "SIGUSR1"
        print(shell.stdout:read())
        shell:cancel()
        print(shell.stdout:read())]]
      assert.equal("USR1\nTERM\n", output(code))
    end)

    it("ends with a run even after the command has exited", function()
      local code = [[
        local _, result = require("evhost.internal").contain(nil, ev.exec,
          { "bash", "-c", "set -m; sleep 100 >/dev/null 2>&1 & echo $!" })
        print(is_alive(result.stdout:match "%d+"))]]
      assert.equal("false\n", output(code))
    end)

    it("keeps what was left running, which can print after the host has gone", function()
      local folder = shell.folder()
      local code = [[
        local text = "(until [ -e go ]; do sleep 0.01; done; seq 50000 && seq 9 >&2 && : >done) &"
        require("evhost.internal").contain(nil, ev.exec,
          { "sh", "-c", text, cwd = ..., leave_running = true })
        ev.process { "sleep", 100 }
        os.exit(0)]]
      output(code, folder)
      shell.write(folder .. "/go", "")
      shell.eventually(function()
        return shell.read(folder .. "/done")
      end, "the end of the background job")
    end)
  end)
end

describe("a child's environment", function()
  local function variables(options)
    local code = ([[io.write(ev.exec { "env", env = { GIVEN = 1 }, %s }.stdout)]]):format(options)
    return host.output(code, { env = { TOKEN = "secret" } })
  end

  it("has none of ours with clear_env", function()
    assert.equal("GIVEN=1\n", variables "clear_env = true")
  end)

  local as_root = shell.capture "id -u" == "0\n" and it or pending

  as_root("has none of ours for another user, unless that is asked for", function()
    local clean = variables "user = 'daemon'"
    assert.matches("GIVEN=1\n", clean)
    assert.matches("PATH=/usr/local/bin:/usr/bin:/bin\n", clean)
    assert.not_matches("TOKEN", clean)
    assert.matches("TOKEN=secret", variables "user = 'daemon', clear_env = false")
  end)

  as_root("lets another user open /dev/stdout and its kin", function()
    local code = [[
      local text = "cat /dev/stdin >/dev/stdout; echo err >/dev/stderr"
      local result = ev.exec { "sh", "-c", text, user = "daemon", stdin = ("x"):rep(1 << 20) }
      print(#result.stdout, result.stderr)]]
    assert.equal("1048576\terr\n\n", host.output(code))
  end)
end)
