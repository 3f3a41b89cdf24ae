-- Work that is owed when hosts come and go, and what `status` then says.
local host = require "spec.support.host"
local shell = require "spec.support.shell"
local states = require "spec.support.state"

local function job(name, fields)
  return ("ev.job { name = %q, %s } "):format(name, fields or 'every = "100d", run = nothing')
end

for _, kind in ipairs { "sqlite", "postgres" } do
  describe("hosts that come and go, in #" .. kind .. " #slow", function()
    local function command(state, name, ...)
      return shell.start { host.path, name, "--state", state.place, "--name", state.name, ... }
    end

    local function status(state, code)
      return shell.eventually(function()
        local result = command(state, "status"):wait()
        return result.code == code and result.stdout
      end, "status " .. code)
    end

    local function serve(state, code)
      local child = state:start('ev.configure { lease = "2s" } ' .. code .. " ready() print 'up'")
      child:await "up\n"
      return child
    end

    local function stop(child, signal)
      child:signal(signal)
      child:wait()
    end

    it("fail `status` if the service has died, and not if it was stopped", function()
      local state <close> = states[kind]()
      stop(serve(state, job "a"), "TERM")
      status(state, 0)
      stop(serve(state, job "a"), "KILL")
      assert.matches("has died", status(state, 1))
      serve(state, job "a")
      status(state, 0)
    end)

    it("fail `status` for a job that only a dead host declared", function()
      local state <close> = states[kind]()
      local only = serve(state, job "a" .. job "b")
      serve(state, job "a" .. "ready() ev.sleep(0.6)") -- or it could be the other, restarted
      stop(only, "KILL")
      assert.not_matches("removed", status(state, 1))
    end)

    local CHAIN = [[
      local second = ev.job { name = "second", every = "100d", run = function() end }
      local first = ev.job { name = "first", every = "100d",
        run = function() print "begun" ev.sleep(0.3) end,
        on_success = function() second:trigger() end,
        on_failure = function(run) print("hook", run.status) end }
    ]]

    it("record a killed `evhost run`, and call its hook in the service", function()
      local state <close> = states[kind]()
      local script = 'ev.configure { lease = "2s" } ' .. CHAIN:gsub("0%.3", "99")
      local manual <close> = command(state, "run", host.script(script), "first")
      local service = serve(state, CHAIN)
      manual:await "begun"
      stop(manual, "KILL")
      service:await "hook\tinterrupted"
      assert.equal("interrupted", state:summary "first")
    end)

    if kind == "postgres" then -- the rest does not depend on how a death is noticed
      return
    end

    it("record an `at` that was pending at a restart, and fail `status`", function()
      local state <close> = states[kind]()
      state:output(
        job "a" .. job("mail", "at = ev.time() + 1, run = function() ev.sleep(99) end") .. "ready()"
      )
      serve(state, job "a")
      assert.matches("mail", status(state, 1))
      assert.is_true(state:summary "mail" == "missed" or state:summary "mail" == "interrupted")
    end)

    it("fail `status` for a job whose latest occurrence was missed", function()
      local state <close> = states[kind]()
      serve(state, job "a" .. job("late", "at = 1000000000, run = nothing"))
      assert.matches("late: .*missed", status(state, 1))
    end)

    it("run what a hook has triggered during a shutdown", function()
      local state <close> = states[kind]()
      local child = serve(state, CHAIN .. "first:trigger()")
      child:await "begun"
      stop(child, "TERM")
      serve(state, CHAIN)
      state:await("second", "^ok$")
    end)

    it("leave a record of what a hook has triggered under `evhost run`", function()
      local state <close> = states[kind]()
      assert.equal(0, command(state, "run", host.script(CHAIN), "first"):wait().code)
      assert.equal("ok", state:summary "second")
    end)

    it("keep the end of both outputs of a failed ev.exec", function()
      local state <close> = states[kind]()
      local run =
        [[run = function() ev.exec { "sh", "-c", "seq 99999; seq 88888 >&2; exit 3" } end]]
      state:output("local job = " .. job("a", run) .. "job:trigger():join()")
      local record = state:history("a")[1]
      assert.matches("\n99998\n99999", record.output)
      assert.matches("\n88887\n88888", record.output .. record.error)
    end)
  end)
end
