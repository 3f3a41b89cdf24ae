local ev = require "evhost"
local loop = require "spec.support.loop"

local virtual, raised = loop.virtual, loop.raised

describe("a channel", function()
  for _, capacity in ipairs { 0, 1, 3, 100, math.huge } do
    it(
      ("of capacity %s keeps order, and drains once closed"):format(capacity),
      virtual(function()
        local channel, sent, total = ev.channel(capacity), 0, 0
        ev.spawn(function()
          for i = 1, 500 do
            channel:send(i)
            sent = i
          end
          channel:close()
        end)
        ev.sleep(1)
        assert.equal(math.min(capacity, 500), sent)
        for value in channel.recv, channel do
          total = total + 1
          assert.equal(total, value)
        end
        assert.equal(500, total)
      end)
    )
  end

  it(
    "carries false, but not nil",
    virtual(function()
      local channel = ev.channel(1)
      channel:send(false)
      assert.is_false(channel:recv())
      assert.matches("must not be nil", raised(channel.send, channel, nil))
      assert.matches("capacity must not be negative", raised(ev.channel, -1))
    end)
  )

  it(
    "on closing wakes receivers with nil, and fails senders",
    virtual(function()
      local empty, full = ev.channel(), ev.channel()
      local receiver, sender = ev.spawn(empty.recv, empty), ev.spawn(raised, full.send, full, 1)
      ev.sleep(1)
      empty:close()
      full:close()
      assert.is_nil(receiver:join())
      assert.matches("the channel is closed", sender:join())
      assert.matches("the channel is closed", raised(full.send, full, 1))
      assert.is_nil(full:recv())
    end)
  )

  it(
    "loses no value to a cancellation, before or after the hand-over",
    virtual(function()
      local channel = ev.channel(1)
      local early, late = ev.spawn(channel.recv, channel), ev.spawn(channel.recv, channel)
      ev.sleep(1)
      early:cancel()
      channel:send("value")
      late:cancel()
      assert.equal("value", late:join())
      assert.equal("cancelled", early:status())
    end)
  )

  it(
    "does not deliver a send that timed out",
    virtual(function()
      local channel = ev.channel()
      assert.is_false(ev.timeout(1, channel.send, channel, "value"))
      assert.is_false(ev.timeout(1, channel.recv, channel))
    end)
  )
end)

describe("ev.select", function()
  it(
    "takes from the first that is ready, and from that one alone",
    virtual(function()
      local a, b = ev.channel(1), ev.channel(1)
      ev.after(1, function()
        b:send("b")
        a:send("a")
      end)
      local channel, value = ev.select(a, b, b)
      assert.same({ true, "b" }, { channel == b, value })
      channel, value = ev.select(b, a)
      assert.same({ true, "a" }, { channel == a, value })
    end)
  )

  it(
    "gives nil for a closed channel, and leaves every line on a timeout",
    virtual(function()
      local a, b = ev.channel(1), ev.channel()
      assert.is_false(ev.timeout(1, ev.select, a, b))
      a:send(1)
      assert.equal(1, a:recv())
      ev.after(1, b.close, b)
      local channel, value = ev.select(a, b)
      assert.same({ true }, { channel == b, value })
      assert.matches("channel expected", raised(ev.select))
    end)
  )
end)

describe("a semaphore", function()
  it(
    "lets n in at a time, in order",
    virtual(function()
      local semaphore, began, starts = ev.semaphore(2), ev.now(), {}
      ev.group(function(group)
        for i = 1, 5 do
          group:spawn(function()
            local _ <close> = semaphore:acquire()
            starts[i] = ev.now() - began
            ev.sleep(1)
          end)
        end
      end)
      assert.same({ 0, 0, 1, 1, 2 }, starts)
    end)
  )

  it(
    "gives no permit to a cancelled waiter, or for a second release",
    virtual(function()
      local semaphore = ev.semaphore(1)
      local guard = semaphore:acquire()
      assert.is_false(ev.timeout(1, semaphore.acquire, semaphore))
      guard:release()
      guard:release()
      assert.is_true(ev.timeout(1, semaphore.acquire, semaphore))
      assert.is_false(ev.timeout(1, semaphore.acquire, semaphore))
    end)
  )
end)
