-- Claims that are written ahead, with the clock and the engine's side of the port in our hands.
local HeadStart = require "evhost.scheduler.head_start"
local Scheduler = require "evhost.scheduler"
local policies = require "evhost.scheduler.policy"
local states = require "spec.support.state"
local thread = require "evhost.thread"

local JOBS, DUE = 2500, 1800000000000000
local TICK = thread.pack("tick", false)

-- stylua: ignore
local POLICY = policies.get {
  retries = 0, backoff = 0, max_backoff = 0, max_late = DUE, jitter = 0, keep = 10,
  zone = "UTC", overlap = "skip", catch_up = "last",
}

local Rig = {}
Rig.__index = Rig

-- A scheduler whose jobs are all due at DUE, a few milliseconds from now.
local function rig()
  local self = setmetatable({ now = DUE - 500000, starts = {}, state = states.sqlite() }, Rig)
  self.scheduler = self:new_ledger()
  local calls = {}
  for i = 1, JOBS do
    calls[i] =
      thread.pack("declare", "j" .. i, "at " .. DUE, POLICY.packed, "scheduled", i, self.now)
  end
  self.scheduler:step(table.concat(calls))
  self:catch_up()
  self.now = DUE - 5000
  return self
end

function Rig:new_ledger()
  local location = { kind = "sqlite", target = self.state.place, namespace = self.state.name }
  return Scheduler.new(location, nil, function()
    return self.now, self.now
  end)
end

function Rig:send(events)
  local function note(_, name)
    assert(self.now >= DUE, "started early")
    table.insert(self.starts, name)
  end
  local handlers = setmetatable({ start = note }, {
    __index = function()
      return type
    end,
  })
  thread.dispatch(table.concat(events), handlers)
end

function Rig:catch_up()
  repeat
    self:send(self.scheduler:step(TICK))
  until not self.scheduler.declared:is_behind()
end

-- Has `calls` arrive at `time`, once the head start waits or has looked that often.
function Rig:head_start(calls, time, looks)
  local port = {}
  function port.send(_, events)
    self:send(events)
  end
  function port.receive(_, milliseconds)
    looks = (looks or math.huge) - 1
    if milliseconds == 0 and looks > 0 then
      return ""
    end
    assert.equal(0, self:running())
    self.now = time
    return calls
  end
  assert.equal(calls, HeadStart.new(self.scheduler, port):receive())
  return #self.starts
end

-- As another process sees it.
function Rig:running()
  return #self.state:ask("history", nil, JOBS * 2)
end

function Rig:assert_each_starts_once(count)
  self.now = math.max(self.now, DUE)
  self:catch_up()
  local seen = {}
  for _, name in ipairs(self.starts) do
    assert(not seen[name], name)
    seen[name] = true
  end
  assert.same({ count, count }, { #self.starts, self:running() })
end

function Rig:__close()
  self.scheduler.db:close()
end

describe("the head start of a burst", function()
  it("is committed by the tick for its time", function()
    local self <close> = rig()
    assert.equal(JOBS, self:head_start(TICK, DUE))
    self:assert_each_starts_once(JOBS)
  end)

  it("is committed as far as it has come", function()
    local self <close> = rig()
    assert.equal(2000, self:head_start(TICK, DUE, 3))
    self:assert_each_starts_once(JOBS)
  end)

  for what, arrival in pairs {
    ["an early tick"] = { TICK, DUE - 1 },
    ["a late tick"] = { TICK, DUE + 100000 },
    ["a blocked loop"] = { "", DUE + 100000 },
  } do
    it("is undone by " .. what, function()
      local self <close> = rig()
      assert.equal(0, self:head_start(table.unpack(arrival)))
      assert.is_true(self.state:ask("set_paused", "j1", true))
      self:assert_each_starts_once(JOBS - 1)
    end)
  end

  it("is undone by any other call", function()
    local self <close> = rig()
    local calls = thread.pack("cancel", "j7") .. TICK
    assert.equal(0, self:head_start(calls, DUE))
    self:send(self.scheduler:step(calls))
    self:assert_each_starts_once(JOBS - 1)
  end)

  it("is not taken beside another host", function()
    local self <close> = rig()
    local other = self:new_ledger()
    other:step(TICK)
    assert.equal("", HeadStart.new(self.scheduler, {}):receive())
    other:close()
    self:assert_each_starts_once(JOBS)
  end)
end)
