-- Crontabs through the host. parser_spec.lua has the finer points of the format.
local account = require "evhost.account"
local commands = require "spec.support.commands"
local shell = require "spec.support.shell"

local has = commands.has

local function project_of(text, dialect)
  local project =
    commands.project(nil, { "--crontab", "my.crontab", "--dialect", dialect or "user" })
  project:write("my.crontab", text)
  project:shell "chmod go-w my.crontab"
  project.env.HOME = shell.folder()
  return project
end

local function output_of(project, name)
  project:expect(0, "run", name)
  return project:objects("logs -n 1", name)[1].output
end

describe("--crontab", function()
  it("stands for the script in every command", function()
    local project = project_of "CRON_TZ=Asia/Tokyo\n# name: it\n30 9 29 2 * echo hello\n"
    assert.equal("my.crontab: ok, 1 job\n", (project:expect(0, "check")))
    assert.equal("2032-02-29T09:30:00+09:00  it\n", (project:expect(0, "next --from 2030-01-01")))
    assert.equal("hello\n", output_of(project, "it"))
    assert.equal("ok", project:objects("history")[1].status)
    project:expect(0, "pause it")
    assert.is_true(project:objects("status")[1].paused)
    project:expect(0, "resume it")
  end)

  it("reads standard input for -, and check shows which line a generated name is for", function()
    local project = project_of "# name: a\n@daily true\n@daily echo daily\n@daily \27[2J\n"
    local result = project:shell 'cat my.crontab | "$EVHOST" check --crontab -'
    assert.matches(
      "^LINE [^\n]*\n3 +echo%-daily%-9aa3 +@daily +echo daily\n4 [^\27]*ok, 3 jobs\n$",
      result.stdout
    )
    result = project:shell 'echo "@reboot echo ran" | "$EVHOST" --crontab -'
    has(result.stderr, "] ran\n")
    assert.is_false(project:has_state())
  end)

  it("runs commands at home, with the host's environment, the variables and the input", function()
    local project = project_of(table.concat({
      '\u{FEFF}GREETING = "hello  there"',
      "# name: it",
      '@reboot\t(pwd; echo "$GREETING $INHERITED 5\\%"; cat) >out%one%two',
      "GREETING=changed",
      "SHELL=/bin/bash",
      '@reboot echo "$GREETING $0"',
    }, "\r\n"))
    project.env.INHERITED = "too"
    local _, log = project:expect(0, "")
    local home = project.env.HOME
    assert.equal(home .. "\nhello  there too 5%\none\ntwo\n", shell.read(home .. "/out"))
    has(log, "] changed /bin/bash\n")
  end)

  it("reports each bad line with its number, and starts nothing", function()
    local project =
      project_of "@reboot touch ran\n61 * * * * x\n# name: a\tb\n@daily x\n@daily date +%F\n"
    for _, command in ipairs { "", "check" } do
      local _, stderr = project:expect(1, command)
      assert.matches(
        "crontab:2: bad minute.*crontab:4: [^\n]*control.*crontab:5: an unescaped",
        stderr
      )
    end
    assert.is_nil(shell.read(project.env.HOME .. "/ran"))
    assert.is_false(project:has_state())
  end)

  it("keeps a job's history when its line moves", function()
    local project = project_of "@daily echo daily\n"
    project:expect(0, "run echo-daily-9aa3")
    project:write("my.crontab", "@hourly true\n\n0 4 * * * echo daily\n")
    project:expect(0, "run echo-daily-9aa3")
    assert.equal(2, #project:objects "history echo-daily-9aa3")
  end)

  it("as supercronic has seconds, a literal % and the inherited folder", function()
    local project = project_of('# name: it\n* * * * * * * echo "5% $PWD"\n', "supercronic")
    local running <close> = project:start ""
    assert.equal(project.folder, running:await "%[it%] 5%% (%S+)\n")
  end)

  it("as system runs each command as its user, in cron's environment, or refuses", function()
    local text =
      "A=b\n# name: it\n@daily %s (id -un; env | grep -v -e PWD -e ^EVHOST_ | sort) >/dev/stdout\n"
    local project = project_of(text:format(account.uid() == 0 and "nobody" or "root"), "system")
    project.env.SECRET = "x"
    if account.uid() == 0 then
      assert.equal(
        ("nobody A=b HOME=%s LOGNAME=nobody PATH=/usr/bin:/bin SHELL=/bin/sh USER=nobody ")
          :format(account.find("nobody").home)
          :gsub(" ", "\n"),
        (output_of(project, "it"):gsub("SHLVL=%d+\n", ""):gsub("_=%S+\n", ""))
      )
    else
      has(select(2, project:expect(1, "run it")), "my.crontab:3: only root can run")
    end
  end)

  it("sets HOME, LOGNAME and SHELL where the host has none", function()
    local project = project_of '@reboot echo "<$HOME $LOGNAME $SHELL>"\n'
    local own = account.find()
    local log = project:shell('env -i "$EVHOST" --state memory --crontab my.crontab').stderr
    has(log, ("<%s %s /bin/sh>"):format(own.home, own.name))
  end)

  it("runs an entry whose date never comes only by hand", function()
    local project = project_of "# name: it\n0 0 30 2 * echo by hand\n"
    assert.same({}, project:objects "next")
    assert.equal("by hand\n", output_of(project, "it"))
  end)

  for flag, second in pairs { [""] = "ok", ["--overlap skip"] = "skipped" } do
    it(("has the occurrence behind a slow run %s with '%s'"):format(second, flag), function()
      local text = "# name: it\n* * * * * * * until test -e go; do sleep 0.05; done\n"
      local project = project_of(text, "supercronic")
      local function records()
        local found = project:objects "history -n all it"
        table.sort(found, function(a, b)
          return a.due < b.due
        end)
        return found
      end
      local _ <close> = project:start(flag)
      shell.eventually(function()
        return project:run("history it").stdout:find "skipped"
      end, "a skipped occurrence")
      project:write("go", "")
      shell.eventually(function()
        local first, behind = table.unpack(records())
        return behind
          and first.status == "ok"
          and behind.status == second
          and behind.due == first.due + 1
      end, "the occurrence behind the first")
    end)
  end

  it("has flags for overlap and catch-up, which need it", function()
    has(select(2, project_of(""):expect(2, "--overlap alow")), "did you mean 'allow'?")
    has(select(2, commands.project():expect(2, "--catch-up all jobs.lua")), "needs --crontab")
  end)

  it("refuses a file that would need more than a million copies of variables", function()
    local lines = {}
    for i = 1, 1500 do
      lines[i] = ("V%d=x\n@daily true\n"):format(i)
    end
    has(select(2, project_of(table.concat(lines)):expect(1, "check")), "too many variables")
  end)

  local sample = shell.read "../shared/data/sample.crontab"
  if sample then
    it("runs every entry of a crontab with all the usual forms", function()
      local project, outputs = project_of(sample), { "started\n" }
      for i, entry in ipairs(project:objects "next --from 2027-01-01T12:00") do
        outputs[i + 1] = output_of(project, entry.job):gsub("%d%d%d%d%-%d%d%-%d%d", "DATE")
      end
      local running <close> = project:start ""
      outputs[1] = running:await "%] (started)\n" .. "\n"
      table.sort(outputs)
      assert.equal(
        "changed, no final newline\ndaily\nfirst line\nsecond line\nhello  there\n"
          .. "stamp-DATE\nstarted\nyes\n",
        table.concat(outputs)
      )
    end)
  end
end)

describe("ev.crontab", function()
  local function run(code, text)
    local project = commands.project(code)
    project:write("my.crontab", text)
    return project:run "jobs.lua"
  end

  it("gives its options to every entry, and returns the jobs in order", function()
    local result = run(
      [[local jobs = ev.crontab("my.crontab", {
          tz = "Asia/Tokyo", retry = { times = 1, backoff = "1ms" },
          on_failure = function(run) print(run.name, run.attempt) end,
        })
        print(jobs[1]:zone(), jobs[2]:zone())]],
      "# name: bad\n@reboot false\nCRON_TZ=Europe/Berlin\n@reboot true\n"
    )
    assert.equal("Asia/Tokyo\tEurope/Berlin\nbad\t2\n", result.stdout)
  end)

  it("declares nothing if an entry's name is taken", function()
    local result = run(
      [[local taken = ev.job { name = "b", every = "1h", run = print }
        print(select(2, pcall(ev.crontab, "my.crontab")), ev.jobs().a)
        ev.exit()]],
      "# name: a\n@daily x\n# name: b\n@daily y\n"
    )
    assert.equal("my.crontab:4: another job has this name\tnil\n", result.stdout)
  end)

  for arguments, message in pairs {
    ['"my.crontab", { timeout = "soon" }'] = "ev.crontab: option 'timeout'",
    ['"my.crontab", { rety = 1 }'] = "ev.crontab: unknown option 'rety' (did you mean 'retry'?)",
    ['"my.crontab", { dialect = "sytem" }'] = "ev.crontab: unknown dialect 'sytem'",
    ['"missing"'] = "cannot read crontab missing: No such file",
  } do
    it("raises at the caller's line for " .. arguments, function()
      has(run("ev.crontab(" .. arguments .. ")", "@daily x\n").stderr, "jobs.lua:1: " .. message)
    end)
  end

  it("catches up only where it is told to", function()
    local result = run(
      [[local testing = require "evhost.testing"
        testing.run(function()
          local jobs = ev.crontab("my.crontab")
          ev.sleep(1)
          testing.set_time(ev.time() + 3 * 86400)
          ev.sleep(1)
          for _, record in ipairs(jobs[1]:history()) do print(record.status, record.count) end
          ev.sleep(60)
          print(#jobs[2]:history())
        end, { start = 1800000000 })]],
      "@daily true\n# catch-up: all\n@daily :\n"
    )
    assert.equal("missed\t3\n3\n", result.stdout)
  end)
end)
