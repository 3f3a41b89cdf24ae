-- ev.alert, against a server on loopback and a stand-in for sendmail.
local changes = require "evhost.alert.changes"
local commands = require "spec.support.commands"
local host = require "spec.support.host"
local json = require "evhost.json"
local postgres = require "spec.support.postgres"
local shell = require "spec.support.shell"

local has = commands.has

-- It answers 500 for as long as there is a file named "down".
local RECEIVER = [[
  io.stdout:setvbuf "line"
  local server = assert(require("evhost.http").serve("127.0.0.1:0", function(request)
    if io.open "down" then print "refused"; return { status = 500 } end
    print(request.path .. " " .. request:body())
    return "ok"
  end))
  print("at " .. server:address())
  ev.after(120, os.exit, 99)]]

local SERVICE = [[
  ev.secret "hunter2hunter2"
  ev.alert { webhook = arg[1] .. "/hook-token", mail = "ops@example.com",
    heartbeat = arg[1] .. "/beat" }
  ev.job { name = "work", isolate = true, run = function(run)
    if run.payload then error("no entry with hunter2hunter2\nBcc: x", 0) end
  end }
  ev.after(120, os.exit, 99)]]

local function messages(receiver)
  local list = {}
  for text in receiver:stdout():gmatch "/hook%-token ([^\n]+)" do
    list[#list + 1] = json.decode(text)
  end
  return list
end

local function await_events(receiver, expected)
  local events
  pcall(shell.eventually, function()
    events = {}
    for i, message in ipairs(messages(receiver)) do
      events[i] = message.event
    end
    return #events >= #expected
  end)
  assert.same(expected, events)
end

describe("ev.alert", function()
  for _, kind in ipairs { "sqlite", "postgres" } do
    it("tells each change once and in order, over two hosts on " .. kind, function()
      local project = commands.project('ev.configure { lease = "3s" }; ' .. SERVICE)
      project:write("receiver.lua", 'local ev = require "evhost"; ' .. RECEIVER)
      project:write("sendmail", '#!/bin/sh\ncat >>"$(dirname "$0")/mail"\n')
      project:shell "chmod +x sendmail"
      project.env.PATH = project.folder .. ":" .. os.getenv "PATH"
      local receiver <close> = project:start "receiver.lua"
      local url = "http://" .. receiver:await "at (%S+)\n"
      project.flags = kind == "postgres" and { "--state", postgres.shared().url, "--name", "a" }
        or {}
      local alpha <close> = project:start("--host alpha jobs.lua", url)
      local beta <close> = project:start("--host beta jobs.lua", url)
      receiver:await "/beat.*/beat"

      project:write("down", "")
      project:expect(1, "enqueue --wait jobs.lua work true")
      receiver:await "refused"
      project:expect(1, "enqueue --wait jobs.lua work true")
      project:expect(0, "enqueue --wait jobs.lua work")
      shell.eventually(function()
        return (project:read "mail" or ""):find "has recovered"
      end)
      os.remove(project.folder .. "/down")
      await_events(receiver, { "bad", "recovered" })
      local bad = messages(receiver)[1]
      has(bad.text, "job work: the last run failed: no entry with ***")
      assert.equal("work", bad.job)
      has(project:read "mail", "To: ops@example.com\nSubject: ")
      assert.not_matches("\nBcc", project:read "mail")

      shell.eventually(function() -- a delivery that the kill cut short would be repeated
        local unfinished = 0
        for _, job in ipairs(project:objects "status jobs.lua") do
          unfinished = unfinished + job.waiting + job.running
        end
        return unfinished == 0
      end)
      beta:signal "KILL"
      shell.eventually(function()
        return not project:run("status jobs.lua").stdout:find("pid " .. beta.pid)
      end)
      local _ <close> = project:start("--host beta jobs.lua", url)
      await_events(receiver, { "bad", "recovered", "host_lost", "host_back" })
      assert.equal("beta", messages(receiver)[3].host)
      assert.not_matches("hook%-token", alpha:stderr() .. beta:stderr())
    end)
  end

  it("beats each minute while all is well, and keeps no script alive", function()
    local result = host
      .start([[
      local beats = {}
      package.loaded["evhost.http"] = { request = function()
        beats[#beats + 1] = math.floor(ev.time() % 3600); return { status = 200 } end }
      require("evhost.testing").run(function()
        ev.alert { heartbeat = "http://127.0.0.1:1/" }
        local job = ev.job { name = "a", run = function(run) assert(not run.payload) end }
        ev.sleep(150); job:enqueue(true); ev.sleep(300); job:enqueue(); ev.sleep(70)
      end, { start = 3600 })
      print(table.concat(beats, " "))
      ev.alert { webhook = "http://127.0.0.1:1/" }]])
      :wait()
    assert.same({ 0, "1 61 121 450 510\n" }, { result.code, result.stdout }, result.stderr)
  end)

  for given, problem in pairs {
    ["{}"] = "give at least one",
    ["{ webhok = 'x' }"] = "did you mean 'webhook'",
    ["{ webhook = 'chat.example.com' }"] = "begins with http://",
    ["{ mail = 'a@b\\nBcc: c@d' }"] = "on one line",
  } do
    it("refuses " .. given, function()
      local _, stderr = commands.project("ev.alert " .. given):expect(1, "check jobs.lua")
      has(stderr, "jobs.lua:1: ev.alert: ")
      has(stderr, problem)
    end)
  end
end)

describe("what there is to tell", function()
  local told

  local function tell(now, bad, lost, live)
    local health =
      { namespace = "/a/s", now = now, bad = bad, lost = lost or {}, live = live or {} }
    local next, texts = changes.next(told, health), {}
    for i, message in ipairs(next and next.pending or {}) do
      texts[i] = message.text
    end
    told = changes.without(next, math.maxinteger) or told
    return table.concat(texts, "; ")
  end

  before_each(function()
    told = nil
  end)

  it("is one message for many jobs", function()
    assert.equal(
      "s: 6 jobs are in trouble: a, b, c, d, e, f",
      tell(0, { a = "", b = "", c = "", d = "", e = "", f = "", [changes.JOB] = "" })
    )
  end)

  it("holds back the recovery of a job that keeps turning bad", function()
    for now = 1, 3 do
      assert.equal("s: job a: x", tell(now, { a = "x" }))
      assert.equal("", tell(now, { a = "y" }))
      assert.equal("s: job a has recovered", tell(now, {}))
    end
    assert.equal("s: job a: x", tell(4, { a = "x" }))
    assert.equal("", tell(903, {}))
    assert.equal("s: job a has recovered", tell(904, {}))
  end)

  it("takes neither an older host of the same name, nor time, for a host's return", function()
    local dead = { { id = "1", name = "h", pid = 1, machine = "m", ended = 50 } }
    local older, newer =
      { name = "h", pid = 2, started = 10 }, { name = "h", pid = 3, started = 70 }
    assert.equal("s: host h is lost: pid 1 on m has died", tell(60, {}, dead, { older }))
    assert.equal("", tell(61, {}, dead, { older }))
    assert.equal("", tell(62, {}, {}, { older }))
    assert.equal("s: host h has recovered: it is back as pid 3", tell(71, {}, {}, { older, newer }))
  end)
end)
