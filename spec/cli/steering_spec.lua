-- The commands that see and steer a service, on both databases.
local commands = require "spec.support.commands"
local postgres = require "spec.support.postgres"
local shell = require "spec.support.shell"

local has, column = commands.has, commands.column

local SERVICE = [[
  local function await(path) while not os.remove(path) do ev.sleep(0.005) end end
  local echo = ev.job { name = "echo", run = function(run)
    run:log("got", require("evhost.json").encode(run.payload))
    if run.payload == "bad" and not io.open "mended" then error("it broke", 0) end
    run.result = run.payload
  end }
  ev.job { name = "flow", run = function(run)
    run:step("first", function() run:log "first step" end)
    run:call("inner", echo, 7)
    local verdict = run:receive "approved"
    run:step("last", function() run:log "last step"; assert(io.open "ready", "not ready") end)
    run.result = verdict
  end }
  ev.job { name = "slow", run = function(run)
    run:log "one\27[31m"; await "go"; run:log "two"
  end }
  ev.job { name = "daily", cron = "30 2 * * *", tz = "Europe/Berlin", run = function(run)
    run.result = run.due
  end }
  ev.spawn(function()
    require("evhost.jobs").wait_ready(); print "up"; io.stdout:flush()
    ev.sleep(120) os.exit(99) end)
]]

local count = 0

local function new_project(kind, code)
  count = count + 1
  local project = commands.project(code)
  if kind == "postgres" then
    project.flags = { "--state", postgres.shared().url, "--name", "steering" .. count }
  end
  return project
end

local function start(project, line)
  local host = project:start(line or "--host alpha jobs.lua")
  host:await "up\n"
  return host
end

local function stop(host)
  host:signal "TERM"
  assert.equal(0, host:wait().code)
end

local function enqueue(project, line, ...)
  return project:objects("enqueue jobs.lua " .. line, ...)[1].id
end

local function await(project, id, field, value)
  return shell.eventually(function()
    local run = project:objects("show jobs.lua --id " .. id)[1]
    return run[field] == value and run
  end, ("run %d to have the %s %s"):format(id, field, value))
end

local function complaint(project, code, ...)
  return (select(2, project:expect(code, ...)))
end

for _, kind in ipairs { "sqlite", "postgres" } do
  describe("with a live host on " .. kind, function()
    local project, host

    setup(function()
      project = new_project(kind, SERVICE)
      host = start(project)
    end)

    teardown(function()
      local _ <close> = host
    end)

    it("enqueue --wait follows the output, and has the run's result as its status", function()
      local stdout = project:expect(0, "enqueue jobs.lua echo --wait -5")
      assert.matches("^%d+\ngot%s%-5\n%-5\n$", stdout)
      has(complaint(project, 1, "enqueue jobs.lua echo --wait", '"bad"'), "as failed: it broke")
      local run = project:objects("enqueue jobs.lua echo --wait", '{"a": [false]}')[1]
      assert.same({ "ok", { a = { false } }, "alpha" }, { run.status, run.result, run.host })
    end)

    it("history filters, and retry --failed and forget --failed take what has failed", function()
      local bad = enqueue(project, "echo --key k", '"bad"')
      await(project, bad, "status", "failed")
      local function ids(line)
        return column(project:objects("history jobs.lua " .. line), "id")
      end
      assert.same({ bad }, ids "--status failed --since 1h --host alpha --key k")
      assert.same({ bad }, ids "echo --text BROKE -n 1")
      assert.same({}, ids "--host beta")
      assert.same({}, ids "echo --before 1h")
      local failed = ids "--status failed"
      table.sort(failed)
      assert.same(failed, column(project:objects "retry jobs.lua echo --failed", "id"))
      for _, id in ipairs(failed) do
        assert.equal(2, #await(project, id, "ended", true).attempts)
      end
      project:expect(1, "status jobs.lua echo")
      assert.same({ { runs = #failed } }, project:objects "forget jobs.lua echo --failed")
      assert.same({}, ids "--status failed")
      assert.equal(0, project:objects("status jobs.lua echo")[1].failed)
      project:expect(0, "status jobs.lua echo")
    end)

    it("shows what a run waits for, sends it that, and retries it from a step", function()
      local id = enqueue(project, "flow")
      local run = await(project, id, "waits_for", "a value for 'approved'")
      assert.same({ "first", "inner", "approved" }, column(run.steps, "name"))
      assert.same({ "echo", "ok" }, { run.callees[1].job, run.callees[1].status })
      has(
        project:expect(0, "show jobs.lua --id " .. run.callees[1].id),
        ("run %d of flow"):format(id)
      )
      has(project:expect(0, "queue jobs.lua"), "a value for 'approved'")
      has(complaint(project, 1, "retry jobs.lua --id " .. id), "has not ended")
      project:expect(0, "send jobs.lua approved false --id " .. id)
      await(project, id, "status", "failed")
      has(complaint(project, 1, "send jobs.lua approved 1 --id " .. id), "has already ended")
      has(complaint(project, 1, "retry jobs.lua --from lost --id " .. id), "no step 'lost'")
      project:write("ready", "")
      project:expect(0, "retry jobs.lua --from first --id " .. id)
      run = await(project, id, "status", "ok")
      assert.is_false(run.result)
      assert.same({ "retry", "send", "enqueue" }, column(run.actions, "action"))
      has(run.actions[1].who, shell.capture("id -un"):match "%S+" .. "@")
      assert.near(os.time(), run.actions[1].time, 600)
      local logs = project:expect(0, "logs jobs.lua --id " .. id)
      assert.equal(2, select(2, logs:gsub("first step\n", "")))
    end)

    it("logs -f prints output as it comes, tasks says where it waits, cancel stops it", function()
      local of_job <close> = project:start "logs -f jobs.lua slow"
      local id = enqueue(project, "slow")
      local of_run <close> = project:start("logs -f jobs.lua --id " .. id)
      of_run:await "one"
      of_job:await "one"
      local places = table.concat(column(project:objects "tasks jobs.lua", "where"), " ")
      assert.matches("^jobs.lua:22 jobs.lua:1$", places)
      assert.matches("alpha, pid %d+ .* MiB, .* 1 running", (project:expect(0, "tasks jobs.lua")))
      project:write("go", "")
      assert.same({ code = 0, stdout = "one\\x1b[31m\ntwo\n", stderr = "" }, of_run:wait())
      of_job:await "  two\n"
      id = enqueue(project, "slow")
      await(project, id, "status", "running")
      assert.same({ id }, column(project:objects "cancel jobs.lua slow", "id"))
      await(project, id, "status", "cancelled")
      of_job:await("run " .. id .. ", attempt 1: cancelled")
      has(complaint(project, 1, "cancel jobs.lua --id " .. id), "has already ended")
    end)

    it("holds backfilled runs through a pause, and then runs each with its due", function()
      project:expect(0, "pause jobs.lua --all --for 1h --reason", "disk swap")
      assert.matches("daily: paused until .*: disk swap", (project:run "status jobs.lua").stdout)
      local span = "backfill jobs.lua daily --from 2026-03-28T02:30 --to 2026-03-30T02:30"
      has(project:expect(0, span .. " --dry-run"), "would add 3 runs")
      local ids = project:objects(span)[1].ids
      has(project:expect(0, span), "3 had been added already")
      local waiting = project:objects "queue jobs.lua daily"
      assert.same(ids, column(waiting, "id"))
      assert.equal("the end of the job's pause", waiting[1].waits_for)
      project:expect(0, "resume jobs.lua --all")
      for i, due in ipairs { 1774661400, 1774746000, 1774830600 } do
        assert.equal(due, await(project, ids[i], "status", "ok").result)
      end
      assert.equal("for 1h: disk swap", project:objects("actions jobs.lua daily")[4].detail)
    end)

    it("refuses to rename or forget what the host has", function()
      for _, line in ipairs { "forget jobs.lua echo", "rename jobs.lua echo other" } do
        has(complaint(project, 1, line), "still has job 'echo'")
      end
      has(complaint(project, 1, "rename jobs.lua other"), "stop its hosts first")
      has(complaint(project, 1, "forget jobs.lua --all --force"), "stop its hosts first")
    end)
  end)

  describe("with no host on " .. kind, function()
    it("enqueue takes its options and lines, and the runs wait", function()
      local project = new_project(kind, SERVICE)
      stop(start(project))
      local id = enqueue(project, "echo 1 --key k --after 1h --priority -3 --lock l")
      local again = project:objects "enqueue jobs.lua echo 2 --key k --replace --at 2100-01-01"
      assert.same({ { job = "echo", id = id, is_new = false } }, again)
      local run = await(project, id, "waits_for", "its time")
      assert.same({ 2, -3, "l", 4102444800 }, { run.payload, run.priority, run.lock, run.ready })
      local flags = table.concat(project.flags, " ")
      local function pipe(text)
        project:write("lines", text)
        return project:shell(('"$EVHOST" %s enqueue jobs.lua echo - <lines'):format(flags))
      end
      has(pipe('1\n\n{"a"\n').stderr, "line 3 is not JSON")
      local added = pipe '\xef\xbb\xbf1\r\n\r\n"two"'
      assert.matches("^%d+\n%d+\n$", added.stdout)
      has(added.stderr, "no host is running")
      local reasons = column(project:objects "queue jobs.lua", "waits_for")
      assert.same({ "a host", "a host", "its time" }, reasons)
      has(complaint(project, 0, "queue jobs.lua -n 1"), "1 of 3 runs")
      has(complaint(project, 1, "tasks jobs.lua"), "no host is running")
      has(complaint(project, 1, "forget jobs.lua echo"), "--force deletes them too")
      project:expect(0, "forget jobs.lua echo --force")
      assert.same({ "daily", "flow", "slow" }, column(project:objects "status jobs.lua", "job"))
      has(complaint(project, 1, "forget jobs.lua --all"), "--force confirms it")
      project:expect(0, "forget jobs.lua --all --force")
      has(complaint(project, 1, "status jobs.lua"), "it has nothing under the name")
    end)

    it("rename moves a job's history and runs, also to a name that has run already", function()
      local project = new_project(
        kind,
        [[
        ev.job { name = arg[1], run = function(run)
          run.state.count = (run.state.count or 0) + 1; run.result = run.state.count end }
        ev.spawn(function()
          require("evhost.jobs").wait_ready(); print "up"; io.stdout:flush() end)]]
      )
      local function run_once(name)
        local host <close> = start(project, "jobs.lua " .. name)
        local result = project:objects("enqueue --wait jobs.lua " .. name)[1].result
        stop(host)
        return result
      end
      assert.equal(1, run_once "a")
      project:expect(0, "rename jobs.lua a b")
      assert.equal(2, run_once "b")
      local waiting = enqueue(project, "b")
      local _ <close> = start(project, "jobs.lua c")
      project:expect(0, "rename jobs.lua b c")
      assert.equal(3, await(project, waiting, "status", "ok").result)
      assert.same({ 3, 2, 1 }, column(project:objects "history jobs.lua c", "result"))
      local jobs = project:objects "status jobs.lua"
      assert.same({ 1, { "ok", "ok", "ok" }, 0 }, { #jobs, jobs[1].recent, jobs[1].waiting })
    end)
  end)
end

describe("evhost forget", function()
  it("is the way out for a job that only a dead host declared", function()
    local project = commands.project(SERVICE .. [[
      if arg[1] then
        ev.job { name = "extra", every = "0.01s", run = function() ev.sleep(60) end }
      end]])
    local _ <close> = start(project)
    do
      local doomed <close> = start(project, "--host beta jobs.lua extra")
      doomed:await "%[extra%] started"
    end
    has(project:expect(1, "status jobs.lua"), "the only host that declared it is gone")
    project:expect(0, "forget jobs.lua extra")
    project:expect(0, "status jobs.lua")
  end)
end)

describe("evhost rename and evhost list", function()
  it("move a script's default state to its new path, and then to a name", function()
    local project = commands.project(SERVICE)
    local host <close> = start(project)
    project:expect(0, "enqueue --wait jobs.lua echo 1")
    local listed = project:objects "list"
    assert.same({ 1, true, 4 }, { #listed, listed[1].running, listed[1].jobs })
    assert.equal(project.folder .. "/jobs.lua", listed[1].script)
    stop(host)
    assert(os.rename(project.folder .. "/jobs.lua", project.folder .. "/moved.lua"))
    project:expect(0, "rename jobs.lua moved.lua")
    assert.same({ 1 }, column(project:objects "history moved.lua echo", "result"))
    project:expect(0, "rename moved.lua shop")
    assert.same({ 1 }, column(project:objects "history --name shop echo", "result"))
    assert.same({ "shop" }, column(project:objects "list", "name"))
  end)

  it("do the same for the namespaces of a database, and keep those apart", function()
    local project = commands.project(SERVICE, { "--state", postgres.shared():database() })
    stop(start(project, "--name one jobs.lua"))
    stop(start(project, "--name two jobs.lua"))
    local id = project:objects("enqueue --name one echo")[1].id
    has(complaint(project, 2, "cancel --name two --id " .. id), "there is no run " .. id)
    has(complaint(project, 1, "rename --name one two"), "has state already")
    project:expect(0, "rename --name one three")
    assert.same({ "three", "two" }, column(project:objects "list", "name"))
    assert.same({ id }, column(project:objects "queue --name three", "id"))
  end)
end)

describe("a stopped service", function()
  local project

  setup(function()
    project = commands.project(SERVICE)
    stop(start(project))
  end)

  for line, message in pairs {
    ["enqueue jobs.lua echo {a"] = "the payload is not JSON",
    ["enqueue jobs.lua echo 1 2"] = "put JSON in quotes",
    ["enqueue jobs.lua ecko"] = "did you mean 'echo'",
    ["enqueue jobs.lua echo --after soon"] = "--after must be a duration",
    ["enqueue jobs.lua echo --replace"] = "--replace needs a --key",
    ["enqueue jobs.lua echo --priority 1.5"] = "--priority must be a whole number",
    ["backfill jobs.lua daily --from 1d"] = "--to is needed",
    ["backfill jobs.lua daily --from 1d --to 2d"] = "--from is later than --to",
    ["backfill jobs.lua daily --from 1d --to 2200-01-01"] = "is still to come",
    ["backfill jobs.lua daily --from 1700-01-01 --to now"] = "over 100000 occurrences",
    ["history jobs.lua --status faild"] = "did you mean 'failed'",
    ["history jobs.lua --since lately"] = "--since is not a time",
    ["cancel jobs.lua"] = "no job was given, and no --id",
    ["cancel jobs.lua echo --id 1"] = "only one of a job and --id",
    ["retry jobs.lua echo"] = "--failed retries all",
    ["show jobs.lua"] = "say which run with --id",
    ["show jobs.lua --id x"] = "--id must be a whole number",
    ["logs jobs.lua --id 999"] = "there is no run 999",
    ["send jobs.lua --id 1 name"] = "the value as JSON",
    ["pause jobs.lua"] = "no job was given, and no --all",
    ["--tls-key k jobs.lua"] = "needs --tls-certificate",
  } do
    it("takes `" .. line .. "` for bad usage", function()
      has(complaint(project, 2, line), message)
    end)
  end

  it("shows the rows of the inbox that no job is going to take", function()
    local service = project:objects("list")[1]
    local db = require("evhost.sqlite").open(service.state)
    assert(db:run("INSERT INTO evhost_inbox (namespace, job) VALUES (:name, 'stray')", { service }))
    db:close()
    for _, line in ipairs { "status jobs.lua", "queue jobs.lua" } do
      has(project:expect(0, line), "1 row for job 'stray', which no host declares")
    end
  end)

  it("has its commands, options and jobs completed by bash and by zsh", function()
    local folder = shell.capture("pwd"):match "[^\n]+" .. "/completions"
    project:write(
      "try.bash",
      [[source "$1/evhost.bash"; COMP_LINE="evhost $2" COMP_CWORD=9
      COMP_POINT=${#COMP_LINE}; _evhost "$EVHOST" "${2##* }"; echo "${COMPREPLY[*]}"]]
    )
    project:write(
      "try.zsh",
      [[compadd() { echo ${(P)2} }; _files() { }
      words=("$EVHOST" "${(@s: :)2}"); CURRENT=$#words; PREFIX=$words[-1]
      complete() { source $1/evhost.zsh }; complete $1]]
    )
    for typed, choices in pairs {
      re = "rename resume retry",
      ["retry --f"] = "--failed --from",
      ["logs -n 3 jobs.lua "] = "daily echo flow slow",
      ["history --status t"] = "timeout",
      ["logs jobs.lua echo "] = "",
    } do
      for _, name in ipairs { "bash", "zsh" } do
        local result = project:shell(("%s try.%s %s '%s'"):format(name, name, folder, typed))
        assert.same(
          { choices .. "\n", "" },
          { result.stdout, result.stderr },
          name .. ": " .. typed
        )
      end
    end
  end)

  it("gets many runs at once, with progress only on a terminal", function()
    project:write("lines", ("1\n"):rep(3))
    local slowly = '(cat lines; sleep 0.5; cat lines) | "$EVHOST" enqueue jobs.lua echo -'
    assert.not_matches("\r", project:shell(slowly).stderr)
    project:write(
      "slowly.sh",
      '(echo 1; until [ -e seen ]; do sleep 0.05; echo 1; done) | "$EVHOST" enqueue jobs.lua echo -'
    )
    local terminal <close> = shell.start(
      { "script", "-qfec", "sh slowly.sh", "/dev/null" },
      { cwd = project.folder, env = project.env }
    )
    terminal:await "\rlines read: %d+"
    project:write("seen", "")
    assert.equal(0, terminal:wait().code)
    assert.equal(1, project:objects("show jobs.lua --id 1")[1].payload)
  end)
end)
