-- The commands that use the state without executing anything, on each back end.
local commands = require "spec.support.commands"
local json = require "evhost.json"
local postgres = require "spec.support.postgres"
local shell = require "spec.support.shell"

local has = commands.has

local function column(objects, field)
  local values = {}
  for i, object in ipairs(objects) do
    values[i] = object[field]
  end
  return table.concat(values, " ")
end

-- The job fails while there is a file named `broken`.
local NIGHTLY = [[
  ev.job {
    name = "night", cron = "30 2 29 2 *", tz = "Asia/Tokyo", retry = { times = 1, backoff = "1ms" },
    run = function(run)
      run.state.count = (run.state.count or 0) + 1
      run:log("run", run.state.count)
      if io.open "broken" then return nil, "it broke" end
    end,
  }
]]

local function ready(project)
  local running = project:start "--grace 0 jobs.lua"
  shell.eventually(function()
    return project:run("status jobs.lua").stdout:find "\n%S+  .*A host is running"
  end, "the host")
  return running
end

local services = 0
local FLAGS = {
  SQLite = function() end,
  PostgreSQL = function()
    services = services + 1
    return { "--state", postgres.shared().url, "--name", "service" .. services }
  end,
}

for backend, flags in pairs(FLAGS) do
  describe("on " .. backend, function()
    local function project_of(code)
      return commands.project(code, flags())
    end

    it("the commands fail on missing state, say where they looked, and execute nothing", function()
      local project = project_of 'io.open("executed", "w")'
      for _, command in ipairs { "status", "history", "logs", "pause", "resume" } do
        local job = command == "status" and "" or " a"
        local _, stderr = project:expect(1, command .. " jobs.lua" .. job)
        has(stderr, "state at " .. (project.flags[1] and "postgres://evhost@" or project.folder))
        assert.is_nil(project.flags[1] and stderr:find(postgres.shared().password, 1, true))
      end
      assert.equal("jobs.lua\n", project:shell("ls").stdout)
    end)

    describe("after a success and a failure", function()
      local project

      setup(function()
        project = project_of(NIGHTLY)
        project:expect(0, "run jobs.lua night")
        project:expect(0, "status jobs.lua")
        project:write("broken", "")
        project:expect(1, "run jobs.lua night")
        project:write("jobs.lua", "no longer Lua")
      end)

      it("status shows them, and exits 1", function()
        local table = project:expect(1, "status jobs.lua")
        local times = "%d+%-02%-29T02:30:00%+09:00 +%S+%+09:00"
        assert.matches(
          "\nnight +30 2 29 2 %* +Asia/Tokyo +" .. times .. " +failed +%S+s +%+xx\n",
          table
        )
        has(table, "night: the last run failed: it broke\nNo host is running.\n")
        local job = project:objects("status jobs.lua")[1]
        assert.same({ "ok", "failed", "failed" }, job.recent)
        assert.same({ false, 0, "it broke" }, { job.healthy, job.hosts, job.last.error })
      end)

      it("status --prometheus has the same, and exits 0", function()
        local text, gauges = project:expect(0, "status --prometheus jobs.lua"), {}
        for line in text:gmatch "[^\n]+" do
          local name, value = line:match "^evhost_([%a_]+){.*} (%S+)$"
          assert.is_truthy(tonumber(value or "") or line:find "^# [A-Z]+ evhost_", line)
          gauges[name or ""] = tonumber(value or "")
        end
        has(text, 'evhost_job="night",schedule="30 2 29 2 *",zone="Asia/Tokyo"} 1\n')
        assert.same({ 0, 0, 0 }, { gauges.hosts, gauges.job_healthy, gauges.job_last_run_success })
        local job = project:objects("status jobs.lua")[1]
        assert.equal(job.next, gauges.job_next_run_timestamp_seconds)
        assert.near(job.last.started, gauges.job_last_run_timestamp_seconds, 0.001)
      end)

      it("history lists each attempt, newest first", function()
        local records = project:objects "history jobs.lua"
        assert.equal("failed failed ok", column(records, "status"))
        assert.equal("2 1 1", column(records, "attempt"))
        local ok = records[3]
        assert.same({ "night", true, json.null }, { ok.job, ok.manual, ok.error })
        assert.near(os.time(), ok.due, 600)
        assert.is_true(ok.started <= ok.finished and ok.finished <= records[2].started)
        assert.same({ records[1] }, project:objects "history -n 1 jobs.lua night")
        local table = project:expect(0, "history -n 1 jobs.lua")
        assert.matches("^JOB.*\nnight +2 +%S+%+00:00 +2 +failed .* by hand: it broke\n$", table)
      end)

      it("logs shows what they printed, newest last", function()
        local text = project:expect(0, "logs jobs.lua night")
        assert.matches(
          ": ok in %S+\n  run 1\n.*attempt 2, by hand: failed.*\n  run 2\n! it broke\n$",
          text
        )
        assert.equal("run 2\n", column(project:objects "logs -n 1 jobs.lua night", "output"))
      end)

      it("a mistyped job is bad usage", function()
        for _, command in ipairs { "status", "history", "logs", "pause", "resume" } do
          local _, stderr = project:expect(2, command .. " jobs.lua nigth")
          has(stderr, "did you mean 'night'?)\nTry 'evhost " .. command)
        end
      end)
    end)

    it("pause and resume act on a running host, and nothing is caught up", function()
      local project = project_of 'ev.job { name = "tick", every = "20ms", run = function() end }'
      local running <close> = ready(project)
      has(project:expect(0, "pause jobs.lua tick"), "tick is paused")
      local paused = require("socket").gettime()
      has(project:expect(0, "pause jobs.lua tick"), "already paused")
      assert.matches("\ntick +every 20ms +UTC +paused ", project:run("status jobs.lua").stdout)
      os.execute "sleep 0.2"
      local resumed = require("socket").gettime()
      has(project:expect(0, "resume jobs.lua tick"), "tick is resumed")
      shell.eventually(function()
        local newest = project:objects("history -n 1 jobs.lua")[1]
        return newest and newest.status == "ok" and newest.due > resumed
      end, "a run")
      local skipped = 0
      for _, record in ipairs(project:objects "history jobs.lua") do
        assert.is_false(record.attempt > 0 and record.due > paused and record.due < resumed - 0.02)
        skipped = record.error == "the job was paused" and record.count or skipped
      end
      assert.is_true(skipped >= 9)
      has(project:run("status jobs.lua").stdout, "pid " .. running.pid)
    end)

    it("status tells of a job that is stuck, and logs shows its output so far", function()
      local project = project_of [[
        ev.job { name = "slow", every = "50ms", run = function(run)
          run:log "begun"
          ev.sleep "1h"
        end }]]
      local _ <close> = ready(project)
      shell.eventually(function()
        return project:run("logs jobs.lua slow").stdout:find ": running\n  begun\n$"
      end, "the output")
      has(project:expect(1, "status jobs.lua"), "slow: stuck behind its run of ")
    end)

    it("a job that has left the script stops counting", function()
      local kept = 'ev.job { name = "kept", cron = "@reboot", run = function() end }'
      local project = project_of(kept .. 'ev.job { name = "gone", cron = "@reboot", run = error }')
      project:expect(0, "jobs.lua")
      project:expect(1, "status jobs.lua")
      project:write("jobs.lua", 'local ev = require "evhost"; ' .. kept)
      project:expect(0, "jobs.lua")
      assert.matches("\ngone +@reboot +UTC +removed ", (project:expect(0, "status jobs.lua")))
    end)

    it("status can ask about one job", function()
      local project = project_of [[
        ev.job { name = "good", cron = "@reboot", run = function() end }
        ev.job { name = "bad", cron = "@reboot", run = error }]]
      project:expect(0, "jobs.lua")
      project:expect(0, "status jobs.lua good")
      project:expect(1, "status jobs.lua bad")
      assert.equal("good", column(project:objects "status jobs.lua good", "job"))
    end)

    it("history -n all, which reads in pages, agrees with a shorter history", function()
      local project = project_of [[
        ev.job { name = "never", cron = "0 0 29 2 *", run = print }
        ev.group(function(group)
          for name, runs in pairs { a = 1100, b = 3, c = 40 } do
            local job = ev.job {
              name = name, cron = "0 0 29 2 *", overlap = "allow", keep = 1050, run = os.time,
            }
            for _ = 1, runs do group:spawn(function() job:trigger():join() end) end
          end
        end)
        ev.exit()]]
      project:expect(0, "jobs.lua")
      local function lines(line)
        local found = {}
        for text in project:expect(0, line):gmatch "[^\n]+" do
          found[#found + 1] = text
        end
        table.sort(found) -- records that end in the same microsecond may come in either order
        return found
      end
      for _, rest in ipairs { "", " a", " never", " --json" } do
        assert.same(
          lines("history -n 2000 jobs.lua" .. rest),
          lines("history -n all jobs.lua" .. rest)
        )
      end
      local records = project:objects "history -n all jobs.lua"
      assert.is_true(#records >= 1093)
      for i = 2, #records do
        assert.is_true(records[i - 1].finished >= records[i].finished)
      end
      has(select(2, project:expect(2, "history -n all jobs.lua nevre")), "did you mean 'never'?")
    end)

    it("--name can stand in for the script", function()
      local project = commands.project(NIGHTLY, flags() or { "--name", "shop" })
      project:expect(0, "run jobs.lua night")
      assert.equal("night", column(project:objects "status", "job"))
      assert.equal("ok", column(project:objects "history night", "status"))
      has(project:expect(0, "pause night"), "night is paused")
    end)
  end)
end

describe("evhost status", function()
  it("tells a script that has not run from one that does not exist", function()
    local project = commands.project(NIGHTLY)
    has(select(2, project:expect(1, "status jobs.lua")), "made when the script first runs")
    has(select(2, project:expect(1, "status night")), "There is no file 'night' either")
  end)

  it("exits 1 for a job that is overdue", function()
    local project = commands.project [[
      ev.job { name = "it", every = "1h", run = function() end }:trigger():join()
      ev.exit()]]
    project:expect(0, "jobs.lua")
    project:expect(0, "status jobs.lua")
    local later = project:shell 'faketime -f +2h "$EVHOST" status jobs.lua'
    assert.equal(1, later.code)
    assert.matches("it: overdue since %S+:00:00%+00:00\n", later.stdout)
  end)

  it("has colour on a terminal only, and not under NO_COLOR", function()
    local project = commands.project(NIGHTLY)
    project:expect(0, "run jobs.lua night")
    local on_terminal = [[script -qec '"$EVHOST" status jobs.lua' /dev/null]]
    has(project:shell(on_terminal).stdout, "\27[32mok\27[0m")
    assert.matches("^JOB[^\27]*$", project:shell("NO_COLOR=1 " .. on_terminal).stdout)
    assert.matches("^JOB[^\27]*$", (project:expect(0, "status jobs.lua")))
  end)
end)

describe("a job's output and errors", function()
  it("can neither start a line nor drive a terminal", function()
    local project = commands.project [[
      local text = "a\27[2J\u{9B}\xff\rforged\nforged"
      local function fail(run) run:log(text) return nil, text end
      ev.job { name = 'q"\\', cron = "@reboot", run = fail }]]
    local printed = { select(2, project:expect(0, "jobs.lua")) }
    for _, line in ipairs { "status", "history", "logs" } do
      for _, format in ipairs { "", "--json" } do
        local job = line ~= "status" and ' q"\\' or ""
        table.insert(printed, project:run(line .. " jobs.lua " .. format .. job).stdout)
      end
    end
    for _, text in ipairs(printed) do
      has(text, "forged")
      assert.is_nil(text:find "[\27\r\xff]" or text:find "\u{9B}" or text:find "\nforged")
    end
    has(project:expect(0, "status --prometheus jobs.lua"), [[evhost_job="q\"\\"}]])
  end)
end)
