-- The commands that execute a script, and the help.
local commands = require "spec.support.commands"
local json = require "evhost.json"
local shell = require "spec.support.shell"

local has = commands.has

local TWO_JOBS = [[
  ev.job { name = "night", cron = "30 2 * * *", tz = "Europe/Berlin", command = "touch night" }
  ev.job { name = "half", every = "12h", command = "touch half" }
]]

describe("the help", function()
  local manual = shell.read "docs/evhost.1"
  local page = shell.read "docs/command-line.md" .. shell.read "docs/steering.md"

  for command in commands.project():expect(0, "--complete", ""):gmatch "%a+" do
    it("of " .. command .. " has an example, and the docs have its options", function()
      local project = commands.project()
      local help = project:expect(0, command .. " --help")
      has(help, "Usage: evhost " .. command)
      has(help, "Example:\n  evhost " .. command)
      assert.equal(help, (project:expect(0, "help " .. command)))
      has(project:expect(0, "--help"), "\n  " .. command .. " ")
      for option in help:gmatch "\n  (%-[%a-]+)" do
        assert.matches("[` ]" .. option:gsub("%-", "%%-") .. "[` ]", page)
        has(manual, (option:gsub("%-", "\\-")))
      end
    end)
  end
end)

describe("evhost -v", function()
  it("prints the version, as lua -v does", function()
    assert.matches("^evhost %d", (commands.project():expect(0, "-v")))
  end)
end)

describe("an option by another program's name", function()
  for given, meant in pairs { timezone = "tz", schedule = "cron", interval = "every" } do
    it(("leads from %s to %s"):format(given, meant), function()
      local project = commands.project(('ev.job { name = "a", %s = "x" }'):format(given))
      has(select(2, project:expect(1, "check jobs.lua")), ("did you mean '%s'?"):format(meant))
    end)
  end
end)

describe("a top level that is a main loop", function()
  it("holds up neither check nor next, and run says why it waits", function()
    local project = commands.project(TWO_JOBS .. "while true do ev.sleep '1h' end")
    local check <close> = project:start "check jobs.lua"
    local next <close> = project:start "next jobs.lua"
    local run <close> = project:start "run jobs.lua half"
    local checked = check:wait()
    assert.same({ 0, "jobs.lua: ok, 2 jobs\n" }, { checked.code, checked.stdout })
    has(checked.stderr, "taken for the script's main loop")
    has(next:wait().stdout, "  night\n")
    run:await "put a main loop in ev.spawn"
  end)
end)

describe("a script that cannot be loaded", function()
  for _, line in ipairs { "jobs.lua", "--workers 1 jobs.lua", "--crontab jobs.lua" } do
    it("is reported in JSON by --log json " .. line, function()
      local _, stderr = commands.project("= ="):expect(1, "--log json " .. line)
      has(stderr, "jobs.lua:1: ")
      for event in stderr:gmatch "[^\n]+" do
        assert.equal("error", json.decode(event).level)
      end
    end)
  end

  it("is an event in the log of a worker", function()
    local _, stderr = commands.project("= ="):expect(1, "--workers 1 jobs.lua")
    assert.matches("^%d%S+ error jobs.lua:1: ", stderr)
  end)
end)

describe("bad usage", function()
  for line, message in pairs {
    ["stauts jobs.lua"] = "did you mean 'status'?",
    ["status"] = "no script was given",
    ["logs jobs.lua"] = "no job was given",
    ["status jobs.lua night half"] = "unexpected argument 'half'",
    [""] = "\n  status SCRIPT [JOB] ",
    ["logs night"] = "give the script before the job: evhost logs SCRIPT night",
    ["run jobs.lua"] = "`evhost next` lists them",
    ["logs -x jobs.lua night"] = "'-x' (expected one of: --catch-up,",
    ["history --watc jobs.lua"] = "'--watc' (expected one of:",
    ["--workers 2 --crontab -"] = "put it in a file",
    ["status --jsn jobs.lua"] = "did you mean '--json'?",
    ["status --json --prometheus jobs.lua"] = "choose one of",
    ["check --json jobs.lua"] = "--json is not an option of check",
    ["history -n 0 jobs.lua"] = "-n must be a whole number",
    ["history jobs.lua -n"] = "-n needs a value",
    ["run jobs.lua nigth"] = "did you mean 'night'?",
    ["next 0 5 1 1 1"] = "put an expression in quotes",
    ["next @dayly"] = "'@dayly' names no times",
    ["next --tz Mars/Olympus @daily"] = "unknown time zone 'Mars/Olympus'",
    ["next --from 2027-02-29 @daily"] = "--from: bad date-time",
    ["--dialect system jobs.lua"] = "--dialect needs --crontab",
    ["--crontab a jobs.lua"] = "takes the place of a script",
  } do
    it("exits 2 for " .. line, function()
      local stdout, stderr = commands.project(TWO_JOBS):expect(2, line)
      assert.equal("", stdout)
      has(stderr, message)
    end)
  end
end)

describe("evhost check", function()
  it("runs the top level alone, and touches no state", function()
    local project = commands.project(TWO_JOBS .. [[
      ev.every("1ms", print, "timer")
      ev.store("s"):set("key", 1)
      ev.run()
      print(ev.mode, ...)]])
    assert.equal(
      "check\t-a\njobs.lua: ok, 2 jobs\n",
      (project:expect(0, "check jobs.lua -- -a"):gsub("timer\n", ""))
    )
    assert.is_false(project:has_state())
  end)

  it("reports every bad job with its line, and then what stopped the script", function()
    local _, stderr = commands
      .project([[ev.job { name = "a", cron = "61 * * * *", command = "x" }
      ev.job { name = "b", every = "1s", comand = "x" }
      ev.job { name = "c", every = "1s", command = "x" }
      ev.job { name = "c", every = "1s", command = "x" }
      ev.job { name = "d", every = "1s", command = { "x", cdw = "/" } }
      error "the end"]])
      :expect(1, "check jobs.lua")
    assert.matches(":1: [^\n]*minute field.*:2: [^\n]*'command'.*:4: [^\n]*this name", stderr)
    assert.matches(":5: [^\n]*did you mean 'cwd'.*:6: the end", stderr)
  end)

  it("points a crontab to --crontab", function()
    local project = commands.project()
    project:write("my.crontab", "0 5 * * * true\n")
    has(select(2, project:expect(1, "check my.crontab")), "needs --crontab")
  end)

  it("reports in JSON if the log is", function()
    local _, stderr = commands.project('error "no"'):expect(1, "check --log json jobs.lua")
    assert.equal("error", json.decode(stderr).level)
  end)
end)

for _, command in ipairs { "check", "next" } do
  describe("the top level under " .. command, function()
    for _, call in ipairs {
      'ev.exec { "touch", "made" }',
      'ev.process { "touch", "made" }',
      'ev.listen("unix:made", print)',
      'require("evhost.http").get("http://localhost/", { unix_socket = "made" })',
    } do
      it("cannot " .. call, function()
        local project = commands.project(call)
        assert.matches(
          "jobs.lua:1: .*ev.mode",
          (select(2, project:expect(1, command .. " jobs.lua")))
        )
        assert.equal("jobs.lua\n", project:shell("ls").stdout)
      end)
    end
  end)
end

describe("evhost next", function()
  it("lists the times of an expression strictly after --from", function()
    local line = "next -n 3 --tz Europe/Berlin --from 2027-03-26T02:30"
    assert.equal(
      "2027-03-27T02:30:00+01:00\n2027-03-28T03:00:00+02:00\n2027-03-29T02:30:00+02:00\n",
      (commands.project():expect(0, line, "30 2 * * *"))
    )
  end)

  it("gives five, in the local zone, and takes a Unix time", function()
    local project = commands.project()
    project.env.TZ = "Asia/Tokyo"
    local times = project:objects("next --from @1800000000", "*/5 * * * *")
    assert.equal(5, #times)
    assert.same({ time = 1800000300, date = "2027-01-15T17:05:00+09:00" }, times[1])
  end)

  it("merges a script's jobs, each in its zone, and touches no state", function()
    local project = commands.project(TWO_JOBS)
    local first = "2030-01-01T02:30:00+01:00  night\n2030-01-01T12:00:00+00:00  half\n"
    assert.equal(first, (project:expect(0, "next --from 2030-01-01 jobs.lua")))
    assert.equal(
      first .. "2030-01-02T00:00:00+00:00  half\n2030-01-02T02:30:00+01:00  night\n",
      (project:expect(0, "next -n4 --from=2030-01-01 jobs.lua"))
    )
    assert.equal(
      "2030-01-01T10:30:00+09:00  night\n",
      (project:expect(0, "next jobs.lua night -n 1 --from 2030-01-01 --tz Asia/Tokyo"))
    )
    assert.is_false(project:has_state())
  end)

  it("names the jobs that have no time ahead", function()
    local project = commands.project [[
      ev.job { name = "boot", cron = "@reboot", command = "x" }
      ev.job { name = "once", at = "2030-01-01", command = "x" }]]
    local stdout, stderr = project:expect(0, "next -n 3 --from 2029-01-01 jobs.lua")
    assert.equal("2030-01-01T00:00:00+00:00  once\n", stdout)
    has(stderr, "@reboot or their time has passed: boot")
  end)

  it("ends quietly when its reader leaves, and loudly when the disk is full", function()
    local project = commands.project()
    local result = project:shell '"$EVHOST" next -n all --from 2030-01-01 "* * * * *" | head -n 1'
    assert.same({ code = 0, stdout = "2030-01-01T00:01:00+00:00\n", stderr = "" }, result)
    result = project:shell '"$EVHOST" next @daily >/dev/full'
    assert.equal(1, result.code)
    has(result.stderr, "No space left")
  end)
end)

describe("evhost run", function()
  it("runs one job with its retries and hooks, and nothing else", function()
    local project = commands.project [[
      ev.every("1ms", print, "timer")
      ev.spawn(print, "task")
      ev.watch_path("changed", print)
      ev.job { name = "other", every = "1ms", run = function() print "other" end }
      ev.job { name = "boot", cron = "@reboot", run = function() print "boot" end }
      ev.job {
        name = "it", cron = "@yearly", retry = { times = 2, backoff = "10ms" },
        run = function(run) print(ev.mode, run.attempt, arg[1]) assert(run.attempt == 2) end,
        on_success = function() ev.exec { "touch", "changed" } ev.sleep "200ms" print "hook" end,
      }
      ev.run()]]
    assert.equal("run\t1\tx\nrun\t2\tx\nhook\n", (project:expect(0, "run jobs.lua it -- x")))
  end)

  it("leaves the job a child that the top level started", function()
    local project = commands.project [[
      local cat = ev.process { "cat" }
      ev.job { name = "it", cron = "@yearly", run = function()
        cat.stdin:write "echoed\n"
        print(cat.stdout:read "l")
      end }]]
    assert.equal("echoed\n", (project:expect(0, "run jobs.lua it")))
  end)

  for fields, message in pairs {
    ['command = "echo why >&2; exit 3"'] = "[it] why",
    ['run = function() return nil, "why" end'] = "failed: why",
    ['timeout = "10ms", run = function() ev.sleep "1h" end'] = "timed out",
  } do
    it("exits 1 for " .. fields, function()
      local project = commands.project('ev.job { name = "it", cron = "@yearly", ' .. fields .. " }")
      has(select(2, project:expect(1, "run jobs.lua it")), message)
    end)
  end

  for signal, code in pairs { INT = 130, TERM = 1 } do
    it(("exits %d on SIG%s, and 75 beside another run"):format(code, signal), function()
      local project =
        commands.project 'ev.job { name = "it", cron = "@yearly", command = "echo on; sleep 600" }'
      local first <close> = project:start "run --grace 0 jobs.lua it"
      first:await "%[it%] on"
      project:expect(75, "run jobs.lua it")
      first:signal(signal)
      assert.equal(code, first:wait().code)
      assert.equal("interrupted", project:objects("history jobs.lua")[1].status)
    end)
  end

  for _, overlap in ipairs { "skip", "queue" } do
    for _, signal in ipairs { "INT", "KILL" } do
      it(("goes past a retry that SIG%s left, with overlap %s"):format(signal, overlap), function()
        local project = commands.project(([[
          ev.job { name = "it", cron = "@yearly", overlap = "%s", command = "test -e fixed",
            retry = { times = 1, backoff = "1h" } }]]):format(overlap))
        local first <close> = project:start "run jobs.lua it"
        first:await "attempt 2 in"
        first:signal(signal)
        first:wait()
        project:write("fixed", "")
        project:expect(0, "run jobs.lua it")
        local retry = project:objects("status jobs.lua")[1].retry
        assert.equal(signal == "KILL", type(retry) == "number")
      end)
    end
  end

  it("records a run that is stopped while it is queued", function()
    local project = commands.project [[
      ev.job { name = "it", cron = "@yearly", overlap = "queue", command = "echo on; sleep 600" }]]
    local first <close> = project:start "run --grace 0 jobs.lua it"
    first:await "%[it%] on"
    local second <close> = project:start "run jobs.lua it"
    require("spec.support.shell").eventually(function()
      return project:objects("status jobs.lua")[1].queued == 1
    end)
    second:signal "INT"
    second:wait()
    assert.equal("skipped", project:objects("history jobs.lua")[2].status)
  end)

  it("starts nothing if the state cannot be written", function()
    local project = commands.project(TWO_JOBS)
    has(select(2, project:expect(1, "run --state jobs.lua/state.db jobs.lua half")), "state.db")
    assert.is_nil(project:read "half")
  end)
end)
