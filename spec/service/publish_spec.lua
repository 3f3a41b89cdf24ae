local ev = require "evhost"
local host = require "spec.support.host"
local json = require "evhost.json"
local loop = require "spec.support.loop"
local service = require "spec.support.service"
local shell = require "spec.support.shell"

local raised, virtual = loop.raised, loop.virtual

describe("ev.publish", function()
  it(
    "gives each subscriber of the topic its own copy, in order",
    virtual(function()
      ev.publish("news", "before")
      local first <close> = ev.subscribe "news"
      local second <close> = ev.subscribe "news"
      local other <close> = ev.subscribe "other"
      local value = json.decode '{"list":[],"note":null}'
      ev.publish("news", value)
      ev.publish("news", false)
      value.changed = true
      first:recv().changed = true
      assert.equal('{"list":[],"note":null}', json.encode(second:recv()))
      assert.same({ false, false }, { first:recv(), second:recv() })
      assert.is_false((ev.timeout(1, other.recv, other)))
    end)
  )

  it(
    "ends a wait when the subscription is closed",
    virtual(function()
      local news, heard = ev.subscribe "news", {}
      ev.after(1, ev.publish, "news", "one")
      ev.after(2, news.close, news)
      for value in news.recv, news do
        heard[#heard + 1] = value
      end
      ev.publish("news", "two")
      assert.same({ { "one" } }, { heard, news:recv() })
    end)
  )

  it(
    "loses none of a burst to a subscriber that reads",
    virtual(function()
      local news <close> = ev.subscribe("news", { limit = 10 })
      ev.spawn(function()
        for i = 1, 5000 do
          ev.publish("news", i)
        end
      end)
      for i = 1, 5000 do
        assert(news:recv() == i)
      end
    end)
  )

  it("drops the oldest for one that does not, by count and by size, and says so", function()
    local result = host.run [[
      local few, large = ev.subscribe("few", { limit = 3 }), ev.subscribe "large"
      for i = 1, 10 do
        ev.publish("few", i)
        ev.publish("large", ("x"):rep(10e6))
      end
      print(few:recv(), few:recv(), few:recv(), few:dropped(), large:dropped())
    ]]
    assert.equal("8\t9\t10\t7\t4\n", result.stdout)
    assert.equal(1, #service.matches(result.stderr, "fallen behind"))
  end)

  it("forgets subscriptions and topics that nobody holds", function()
    local function churn(round)
      for i = 1, 2000 do
        ev.subscribe(round .. i)
        ev.publish(round .. i, ("x"):rep(1000))
      end
      return loop.heap_kb()
    end
    assert.is_true(-churn "a" + churn "b" < 500)
  end)

  it("checks its arguments", function()
    local news <close> = ev.subscribe "news"
    assert.matches("topic must be a string", raised(ev.subscribe, 1))
    assert.matches("at least 1", raised(ev.subscribe, "news", { limit = 0 }))
    assert.matches("must not be nil", raised(ev.publish, "news"))
    assert.matches("not plain", raised(ev.publish, "news", print))
    assert.matches("over the limit", raised(ev.publish, "news", ("x"):rep(17e6)))
    assert.matches("ev.timeout", raised(news.recv, news, 0.1))
  end)

  it("is refused under evhost check", function()
    local result = host.run('ev.subscribe "a"\nev.publish("a", 1)', { flags = { "check" } })
    assert.matches(":2: ev.publish is refused", result.stdout .. result.stderr)
  end)
end)

describe("ev.publish in workers", function()
  local COUNTING = [[
    local numbers = ev.subscribe "numbers"
    ev.signal("SIGUSR1", function()
      for i = 1, 5000 do ev.publish("numbers", { from = ev.pid(), i }) end
    end):unref()
    ev.spawn(function()
      local last = {}
      for message in numbers.recv, numbers do
        assert(message[1] == (last[message.from] or 0) % 5000 + 1)
        last[message.from] = message[1]
        if message[1] == 5000 then say("heard", ev.pid(), message.from) end
      end
    end)
  ]]

  it("reaches every worker once and in order, also one that has been started again", function()
    local child <close> = service.start({ "--workers", 3 }, COUNTING .. 'say("up", ev.pid())')
    child:await "3 workers ready"
    child:signal "USR1"
    local distinct = {}
    for _, pair in ipairs(service.await(child, 9, "heard (%d+ %d+)")) do
      assert.is_nil(distinct[pair])
      distinct[pair] = true
    end
    ev.kill(tonumber(child:await "up (%d+)"), "SIGKILL")
    ev.kill(tonumber(service.await(child, 4, "up (%d+)")[4]), "SIGUSR1")
    service.await(child, 12, "heard")
    local result = service.stop(child)
    assert.same({ 0, 12 }, { result.code, #service.matches(result.stdout, "heard") })
  end)

  it("reaches new workers from an old one that is leaving", function()
    local code = 'ev.every("1h", print); ev.on_shutdown(function() ev.publish("news", "bye") end)'
    local child <close> = service.start({ "--workers", 1 }, code)
    child:await "1 worker ready"
    service.rewrite(
      child,
      'local news = ev.subscribe "news"; ev.spawn(function() say(news:recv()) end)'
    )
    child:signal "HUP"
    assert.equal("bye\n", child:wait().stdout)
  end)

  it("is not held up by a worker that has stopped reading", function()
    local code = [[
      local news = ev.subscribe "news"
      ev.signal("SIGUSR1", function()
        if ev.worker.id == 1 then
          while not io.open "go on" do os.execute "sleep 0.01" end
          return
        end
        for _ = 1, 80 do ev.publish("large", ("x"):rep(1e6)) end
        say "published"
        ev.every("10ms", ev.publish, "news", "again")
      end)
      ev.spawn(function() say(news:recv(), ev.worker.id) end)
    ]]
    local child <close> = service.start({ "--workers", 2 }, code)
    child:await "2 workers ready"
    child:signal "USR1"
    child:await "published"
    child:await "worker 1 has fallen behind"
    shell.write(child.home .. "/go on", "")
    child:await "again 1"
    assert.equal(0, service.stop(child).code)
  end)
end)
