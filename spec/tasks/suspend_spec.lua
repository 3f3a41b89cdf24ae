local ev = require "evhost"
local internal = require "evhost.internal"
local loop = require "spec.support.loop"

local contain, virtual = internal.contain, loop.virtual

local function durable_wait()
  return internal.recv_or_suspend(ev.channel())
end

for _, timeout in ipairs { false, 100 } do
  local function run(fn)
    local began = ev.now()
    return { contain(timeout or nil, fn), ev.now() - began }
  end

  describe(timeout and "a run with a timeout" or "a run", function()
    it(
      "is suspended past pcall, shields and coroutines, with only its handlers run",
      virtual(function()
        local seen, note = loop.recorder()
        local ticker
        local result = run(function()
          local _ <close> = loop.on_close(function()
            note "closed"
          end)
          ticker = ev.every(1, note, "tick")
          note(xpcall(ev.shield, note, coroutine.wrap(durable_wait)))
        end)
        assert.same({ { "suspended", 0 }, { "closed" }, false }, { result, seen, ticker:active() })
      end)
    )

    it(
      "is suspended only when its last busy task ends or joins",
      virtual(function()
        assert.same(
          { "suspended", 3 },
          run(function()
            ev.group(function(group)
              group:spawn(durable_wait)
              group:spawn(ev.sleep, 2)
              ev.defer(ev.defer, ev.sleep, 3)
            end)
          end)
        )
        assert.same(
          { "suspended", 4 },
          run(function()
            local task = ev.spawn(durable_wait)
            ev.sleep(4)
            task:join()
          end)
        )
        local outsider = ev.spawn(ev.sleep, 5)
        assert.same(
          { "suspended", 5 },
          run(function()
            ev.spawn(durable_wait)
            outsider:join()
          end)
        )
      end)
    )

    it(
      "goes on if the value comes first",
      virtual(function()
        local channel = ev.channel()
        local outcome, value = contain(timeout or nil, function()
          ev.spawn(function()
            ev.sleep(1)
            channel:send "early"
          end)
          return internal.recv_or_suspend(channel)
        end)
        assert.same({ "ok", "early" }, { outcome, value })
      end)
    )

    it(
      "is ended at once from any of its tasks",
      virtual(function()
        local seen, note = loop.recorder()
        local result = run(function()
          ev.group(function(group)
            group:spawn(function()
              ev.sleep(1)
              group:spawn(note, "started")
              note(pcall(internal.end_contain))
            end)
            note(pcall(ev.shield, ev.sleep, 50))
          end)
        end)
        assert.same({ { "ended", 1 }, {} }, { result, seen })
      end)
    )
  end)
end

describe("can_suspend", function()
  it(
    "names what is in the way, also for the tasks of a group",
    virtual(function()
      local function ask()
        return ev.group(function(group)
          return select(-1, group:spawn(internal.can_suspend):join())
        end)
      end
      assert.equal("outside", ask())
      assert.same({ "ok", true }, { select(2, ev.timeout(9, contain, 5, ask)) })
      assert.same({ "ok", true, "timeout" }, { contain(nil, ev.timeout, 1, ask) })
      assert.same({ "ok", "step" }, { contain(nil, internal.unsuspendable, ask) })
    end)
  )
end)
