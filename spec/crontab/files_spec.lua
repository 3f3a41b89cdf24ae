-- Several crontabs, folders of them, whose files root trusts, and reloading.
local account = require "evhost.account"
local commands = require "spec.support.commands"
local service = require "spec.support.service"
local shell = require "spec.support.shell"

local has = commands.has

local function project_of(files, code)
  local project = commands.project(code)
  project.env.HOME = project.folder
  project:shell "mkdir tabs cron.d"
  for path, text in pairs(files) do
    project:write(path, text)
  end
  project:shell "chmod -R go-w ."
  return project
end

local function names(project, flags)
  local found = {}
  for i, entry in ipairs(project:objects("next " .. flags)) do
    found[i] = entry.job
  end
  table.sort(found)
  return table.concat(found, " ")
end

local function named(name, rest)
  return ("# name: %s\n%s\n"):format(name, rest or "@daily x")
end

describe("--crontab", function()
  it("may be repeated, and the first names the state", function()
    local project = project_of { a = named("a", "@daily true"), b = named("b", "@daily true") }
    assert.equal("a b", names(project, "--crontab a --crontab b --crontab ./a"))
    project:expect(0, "run --crontab a --crontab b b")
    assert.equal("b", project:objects("history --crontab a")[1].job)
  end)

  it("tells the same line in two files apart, and refuses a name given twice", function()
    local project = project_of { a = "@daily x", b = "@daily x", c = named "n", d = named "n" }
    local first = names(project, "--crontab a")
    assert.matches("^x%-%x+ x%-%x+%-%x+$", names(project, "--crontab a --crontab b"))
    has(names(project, "--crontab a --crontab b"), first .. " ")
    assert.matches("\nb:1 +x%-", (project:expect(0, "check --crontab a --crontab b")))
    local _, stderr = project:expect(1, "check --crontab c --crontab d")
    has(stderr, "d:2: the name 'n' is taken by c:2")
  end)

  it("reads the files of a folder that cron would, and names those that it might", function()
    local files = { ["tabs/a"] = named "a", ["tabs/B_2-c"] = named "b" }
    for _, name in ipairs { ".placeholder", "a~", "#a#", "a.dpkg-old", "a.rpmsave", "my.cron" } do
      files["tabs/" .. name] = "not a crontab"
    end
    local project = project_of(files)
    project:shell "mkdir tabs/folder; mkfifo tabs/pipe"
    assert.equal("a b", names(project, "--crontab tabs/"))
    local _, log = project:expect(0, "check --crontab tabs")
    assert.matches("^[^\n]* tabs/my.cron is ignored[^\n]*\n$", log)
  end)

  it("takes a folder cron.d for the system dialect", function()
    local project = project_of { ["cron.d/a"] = "@daily root echo daily" }
    assert.matches("^echo%-daily%-%x+$", names(project, "--crontab cron.d"))
  end)
end)

if account.uid() == 0 then
  describe("as root, a system crontab", function()
    for change, message in pairs {
      ["chmod o+w a"] = "others can write to it",
      ["chmod g+w a"] = "others can write to it",
      ["chown nobody a"] = "root does not own it",
      ["mv a b; ln -s b a; chown -h nobody a"] = "root does not own the link",
    } do
      it("is refused after " .. change, function()
        local project = project_of { a = "@reboot root touch ran\n" }
        project:shell(change)
        has(select(2, project:expect(1, "--dialect system --crontab a")), message)
        assert.is_nil(project:read "ran")
        project:expect(0, "next --dialect system --crontab a")
      end)
    end
  end)

  describe("as root, a file in a spool folder", function()
    it("runs as the user that it is named after", function()
      local project = project_of { ["tabs/nobody"] = "@reboot id -un\n", ["tabs/x-y"] = "bad" }
      local _, log = project:expect(0, "--dialect busybox --crontab tabs")
      has(log, "] nobody\n")
      has(log, "tabs/x-y is ignored: there is no user")
      project:shell "rm tabs/x-y; chown nobody tabs/nobody"
      has(select(2, project:expect(0, "--crontab tabs")), "] nobody\n")
    end)
  end)
end

describe("a reload", function()
  local function after(running, project, change)
    local before = #service.matches(running:stderr(), "reloaded: ")
    project:shell(change)
    service.await(running, before + 1, "reloaded: ")
  end

  local function await_job(project, flags, name)
    shell.eventually(function()
      return project:objects("status " .. flags, name)[1]
    end, "the job " .. name)
  end

  it("follows each file and folder under --watch, and the files behind links", function()
    local project = project_of { a = named "a", b = named "b", elsewhere = named "e" }
    project:shell "ln -s ../elsewhere tabs/link"
    local running <close> = project:start "--watch --crontab a --crontab b --crontab tabs"
    running:await "1 worker ready"
    for path, name in pairs { b = "b2", ["tabs/new"] = "n", elsewhere = "e2" } do
      after(running, project, ("printf '%s' >>%s"):format(named(name), path))
      await_job(project, "--crontab a", name)
    end
  end)

  it("follows the file of ev.crontab under --watch, also after a bad edit", function()
    local project = project_of({ a = named "a" }, 'ev.crontab "a"')
    local running <close> = project:start "--watch jobs.lua"
    running:await "1 worker ready"
    project:write("a", "bad\n")
    running:await "reload failed"
    after(running, project, ("printf '%s' >a"):format(named "b"))
    await_job(project, "jobs.lua", "b")
  end)

  it("comes with SIGUSR2 as supercronic", function()
    local project = project_of { a = named "a" }
    local running <close> = project:start "--dialect supercronic --crontab a"
    running:await "1 worker ready"
    project:write("a", named "b")
    running:signal "USR2"
    await_job(project, "--crontab a", "b")
  end)

  it("spares what a command has left in the background, though it prints", function()
    local wait = "for i in $(seq 600); do test -e go && break; sleep 0.05; done"
    local entry = "@reboot (%s; echo a; sleep 0.1; echo b; touch lived) &\n@daily x\n"
    local project = project_of { a = entry:format(wait) }
    local running <close> = project:start "--watch --crontab a"
    shell.eventually(function()
      return (project:objects("history --crontab a")[1] or {}).status == "ok"
    end)
    after(running, project, "echo >>a")
    assert.equal(0, service.stop(running).code)
    project:write("go", "")
    shell.eventually(function()
      return project:read "lived"
    end, "it to print and go on")
  end)
end)
