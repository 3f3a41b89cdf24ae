-- The dashboard's API, and the ways to serve it.
local commands = require "spec.support.commands"
local dashboard = require "spec.support.dashboard"
local json = require "evhost.json"
local service = require "spec.support.service"
local shell = require "spec.support.shell"

local has = commands.has

local SCRIPT = [[
  ev.job { name = "echo", run = function(run) run.result = run.payload end }
  ev.job { name = "a/../b ü", cron = "0 3 1 1 *", tz = "UTC", run = type }
  ev.job { name = "hang", run = function() ev.sleep "1h" end }
  ev.job { name = "wait", run = function(run) run.result = run:receive "go" end }
  ev.job { name = "flaky", retry = { times = 1, backoff = "1ms" }, run = function(run)
    run:log("attempt " .. run.attempt)
    assert(run.attempt > 2, "not yet \255")
  end }
  ev.job { name = "talk", run = function(run)
    run:log "one"
    repeat ev.sleep "20ms" until io.open "go"
    run:log "a\rb"
  end }
  ev.job { name = "long", command = "yes x€€€€€€€€€€ | head -n 20000" }
]]
local JOBS = 7

describe("the dashboard's API", function()
  local site
  setup(function()
    site = dashboard.start(dashboard.project(SCRIPT)):await_jobs(JOBS)
  end)
  teardown(function()
    site:close()
  end)

  it("takes the body as the payload, gives it back as a value, and records who asked", function()
    local id = site:enqueue("echo", '{"n": 9007199254740993, "none": [], "empty": {}}', "ok")
    local run = site:call("GET /api/runs/" .. id)
    assert.equal('{"empty":{},"n":9007199254740993,"none":[]}', json.encode(run.result))
    assert.equal("[]", json.encode(run.steps))
    assert.equal("API (127.0.0.1)", run.actions[1].who)
    assert.equal(id, site:call("GET /api/runs?job=echo&status=ok").runs[1].id)
  end)

  it("gives only the start of a long payload in a list", function()
    site:enqueue("echo", ('"%s"'):format(("x"):rep(1000)), "ok")
    local listed = site:call("GET /api/runs?job=echo").runs[1]
    assert.is_nil(listed.payload)
    has(listed.payload_start, '"xxxx')
  end)

  it("takes the options of enqueue from the query", function()
    local first = site:call "POST /api/jobs/echo/runs?key=k&after=1h"
    local second = site:call "POST /api/jobs/echo/runs?key=k"
    assert.same({ first.id, false }, { second.id, second.is_new })
  end)

  it("pauses, resumes and backfills a job of any name", function()
    local function line(method, rest)
      return ("%s /api/jobs/-%s?job=a%%2F..%%2Fb+%%C3%%BC"):format(method, rest)
    end
    site:call(line("POST", "/pause"), '{"duration": "1h", "reason": "moving"}')
    assert.equal("moving", site:call(line("GET", "")).pause_reason)
    site:call(line("POST", "/resume"))
    assert.is_false(site:call(line("GET", "")).paused)
    local added = site:call(line("POST", "/backfill"), '{"from": "2020-01-01", "to": "2021-06-01"}')
    assert.equal(2, added.count)
    assert.equal(1577847600, site:await_run(added.ids[1], "ok").due)
  end)

  it("cancels, retries and sends", function()
    local hanging = site:enqueue("hang", nil, "running")
    site:call(("POST /api/runs/%d/cancel"):format(hanging))
    site:await_run(hanging, "cancelled")
    local failed = site:enqueue("flaky", nil, "failed")
    has(site:call("GET /api/runs/" .. failed).error, "not yet \u{FFFD}")
    site:call(("POST /api/runs/%d/retry"):format(failed))
    site:await_run(failed, "ok")
    local waiting = site:enqueue("wait", nil, "suspended")
    site:call(("POST /api/runs/%d/values/go"):format(waiting), "[7]")
    assert.same({ 7 }, site:await_run(waiting, "ok").result)
  end)

  it("names the cause of each refusal", function()
    local ended = site:enqueue("echo", nil, "ok")
    for _, case in ipairs {
      { 404, "ecko", "POST /api/jobs/ecko/runs" },
      { 404, "999999", "GET /api/runs/999999" },
      { 404, "999999", "GET /api/runs/999999/output" },
      { 404, "/api/nothing", "GET /api/nothing" },
      { 400, "id", "GET /api/runs/seven" },
      { 400, "JSON", "POST /api/jobs/echo/runs", "{" },
      { 400, "JSON object", "POST /api/jobs/echo/pause", "[1]" },
      { 400, "duration", "POST /api/jobs/echo/pause", '{"duration": {}}' },
      { 400, "colour", "GET /api/runs?colour=red" },
      { 400, "unknown field", "GET /api/runs?%00%ff=1" },
      { 400, "limit", "GET /api/runs?limit=1&limit=2" },
      { 409, "ended", ("POST /api/runs/%d/cancel"):format(ended) },
    } do
      local headers = dashboard.bearer(dashboard.TOKEN)
      for _, refresh in ipairs { false, "1" } do
        headers["X-Evhost-Refresh"] = refresh or nil
        local reply = site:ask(case[3], case[4], headers)
        assert.equal(case[1], reply.status, case[3])
        has(reply.json.error, case[2])
      end
    end
  end)

  it("streams output while the run goes on, and resumes where a client was", function()
    local id = site:enqueue "talk"
    local url = ("%sapi/runs/%d/output?values=json"):format(site.url, id)
    local curl <close> =
      shell.start { "curl", "-sN", "--noproxy", "*", "--oauth2-bearer", dashboard.TOKEN, url }
    curl:await 'data: "one\\n"'
    site.project:write("go", "")
    has(curl:wait().stdout, 'data: "a\\rb\\n"\n\nevent: end\ndata: ok\n\n')
    local headers = dashboard.bearer(dashboard.TOKEN)
    headers["Last-Event-ID"] = "1:4"
    local rest = site:ask(("GET /api/runs/%d/output"):format(id), nil, headers).body
    assert.equal(
      "event: attempt\ndata: 1\n\nid: 1:8\ndata: a\ndata: b\ndata: \n\nevent: end\ndata: ok\n\n",
      rest
    )
  end)

  it("gives one attempt's output, and splits no character", function()
    local failed = site:enqueue("flaky", nil, "failed")
    local first = site:ask(("GET /api/runs/%d/output?attempt=1"):format(failed)).body
    has(first, "attempt 1")
    assert.is_nil(first:find "attempt 2")
    local id, whole =
      site:enqueue("long", nil, "ok"), ("x€€€€€€€€€€\n"):rep(20000)
    local pieces = service.matches(
      site:ask(("GET /api/runs/%d/output?values=json"):format(id)).body,
      'data: "(.-)"'
    )
    assert.is_true(#pieces > 1 and table.concat(pieces):gsub("\\n", "\n") == whole)
    assert.is_true(site:ask(("GET /api/runs/%d/output.txt"):format(id)).body == whole)
  end)

  it("has metrics", function()
    local reply = site:ask "GET /metrics"
    has(reply.headers["content-type"], "text/plain; version=0.0.4")
    has(reply.body, 'evhost_job="echo"')
  end)
end)

describe("evhost dashboard", function()
  local function await_health(site, status)
    shell.eventually(function()
      local reply = site:ask("GET /healthz", nil, {})
      assert.equal("", reply.body)
      return reply.status == status
    end, "/healthz to say " .. status)
  end

  it("works before, beside and after a host, and runs no script", function()
    local project =
      dashboard.project('io.open("ran", "w"):close(); ev.configure { state = "own.db" }' .. SCRIPT)
    local site <close> = dashboard.start(project, "dashboard jobs.lua --listen 127.0.0.1:0")
    assert.equal(503, site:ask("GET /api/jobs").status)
    await_health(site, 503)
    assert.is_nil(project:read "ran")
    local host <close> = project:start "jobs.lua"
    await_health(site, 200)
    site:await_jobs(JOBS):enqueue("echo", nil, "ok")
    host:signal "TERM"
    host:wait()
    await_health(site, 503)
    assert.equal("ready", site:call("GET /api/runs/" .. site:enqueue "echo").status)
    assert.equal(0, site:close().code)
  end)

  it("says why it cannot start", function()
    local project = dashboard.project(SCRIPT)
    local site <close> = dashboard.start(project, "dashboard jobs.lua --listen :0")
    for line, wanted in pairs {
      ["dashboard jobs.lua --listen " .. site.url:match ":(%d+)"] = { 1, "choose another port" },
      ["dashboard jobs.lua --listen nonsense"] = { 2, "bad address 'nonsense'" },
      ["--dashboard jobs.lua jobs.lua"] = { 2, "bad address 'jobs.lua'" },
      ["dashboard jbos.lua --listen 0"] = { 1, "no file 'jbos.lua'" },
      ["dashboard jobs.lua --listen 0 --state memory"] = { 1, "give the host --dashboard" },
      ["dashboard jobs.lua --listen 0 --tls-certificate none.pem"] = { 1, "none.pem" },
    } do
      has(select(2, project:expect(wanted[1], line)), wanted[2])
    end
  end)

  it("works on PostgreSQL", function()
    local url = require("spec.support.postgres").shared():database()
    local project = dashboard.project(SCRIPT, { "--state", url, "--name", "shop" })
    local site <close> = dashboard.start(project):await_jobs(JOBS)
    assert.equal(5, site:call("GET /api/runs/" .. site:enqueue("echo", "5", "ok")).result)
  end)
end)

describe("evhost --dashboard", function()
  it("serves from every worker, and keeps its sessions over a reload", function()
    local project = dashboard.project(SCRIPT)
    local site <close> = dashboard.start(project, "--workers 2 --dashboard 0 jobs.lua")
    site.child:await "2 workers ready"
    local _, cookie = site:log_in(dashboard.TOKEN)
    local slow_start, added =
      'require("evhost").sleep(0.5); ', 'ev.job { name = "new", run = type }'
    project:write("jobs.lua", slow_start .. project:read "jobs.lua" .. added)
    site.child:signal "HUP"
    shell.eventually(function()
      assert.equal(200, site:ask("GET /api/jobs", nil, { Cookie = cookie }).status)
      return site.child:stderr():find "reloaded"
    end, "the reload")
    site:await_jobs(JOBS + 1):enqueue("new", nil, "ok")
    assert.equal(0, site:close().code)
  end)

  it("shows state in memory, and leaves no file of it", function()
    local project = dashboard.project(SCRIPT, { "--state", "memory" })
    project.env.TMPDIR = shell.folder()
    local site <close> = dashboard.start(project):await_jobs(JOBS)
    site:enqueue("echo", nil, "ok")
    assert.equal(0, site:close().code)
    assert.equal("", (shell.capture("ls " .. project.env.TMPDIR)))
  end)
end)
