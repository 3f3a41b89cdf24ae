-- How commands, and a script's other paths, find the state of its host.
local commands = require "spec.support.commands"
local host = require "spec.support.host"
local shell = require "spec.support.shell"
local statefile = require "evhost.statefile"

local has = commands.has

local JOB = [[
  io.stdout:setvbuf "line"
  ev.job { name = "count", every = "100d", run = function(run)
    run.state.n = (run.state.n or 0) + 1
    print("count " .. run.state.n)
  end }
  if ev.mode == "script" then
    ev.after(120, os.exit, 99):unref()
    require("evhost.jobs").wait_ready()
    print "ready"
  end]]

local function project(code)
  local made = commands.project(code or JOB)
  made.env.EVHOST_REGISTRY = shell.folder()
  return made
end

local function serve(made, line)
  local child = made:start(line)
  child:await "ready"
  return child
end

local function stop(child)
  child:signal "TERM"
  child:wait()
end

describe("a command that lacks --state and --name", function()
  it("uses those of the host that runs the script, or last did", function()
    local made = project()
    local child <close> = serve(made, "--state s.db --name billing jobs.lua")
    has(made:expect(0, "run jobs.lua count"), "count 1")
    made:expect(0, "pause jobs.lua count")
    has(made:expect(0, "status --state s.db --name billing"), "paused")
    stop(child)
    has(made:expect(0, "run jobs.lua count"), "count 2")
    assert.is_false(made:has_state())
  end)

  it("finds a relative state of ev.configure from another folder, and the host's name", function()
    local made = project('ev.configure { state = "s.db" }' .. JOB)
    stop(serve(made, "--name billing jobs.lua"))
    has(made:shell('mkdir other && cd other && "$EVHOST" run ../jobs.lua count').stdout, "count 1")
    assert.is_nil(made:read "other/s.db")
    has(made:expect(0, "history --state s.db --name billing"), "count")
  end)

  it("follows ev.configure if that has been changed since", function()
    local made = project('ev.configure { state = "s.db" }' .. JOB)
    stop(serve(made, "jobs.lua"))
    made:write("jobs.lua", 'local ev = require "evhost"; ev.configure { state = "t.db" }' .. JOB)
    made:expect(0, "run jobs.lua count")
    has(made:expect(0, "history --state t.db jobs.lua"), "count")
    has(made:expect(0, "history jobs.lua"), "count")
  end)

  it("refuses if live hosts disagree, and names them as a shell needs", function()
    local made = project()
    local _ <close> = serve(made, "--state a.db jobs.lua")
    local _ <close> = serve(made, "--state it's.db jobs.lua")
    for _, command in ipairs { "pause jobs.lua count", "run jobs.lua count" } do
      local result = made:run(command)
      assert.is_true(result.code > 0)
      has(result.stderr, "/a.db'")
      has(result.stderr, [[/it'\''s.db']])
    end
    made:expect(0, "pause --state a.db jobs.lua count")
  end)

  it("is never told a password", function()
    local made = project()
    made:run "--state postgres://u:hunter22@127.0.0.1:1/db?password=hunter22 --name x jobs.lua"
    local noted = shell.capture(("cat %s/*/*"):format(made.env.EVHOST_REGISTRY))
    has(noted, "postgres://u@127.0.0.1:1/db")
    assert.not_matches("hunter22", noted)
  end)

  it("refuses if its folder is not its own, and a host makes nothing there", function()
    local made, elsewhere = project(), shell.folder()
    local place = ("%s/evhost-%d"):format(made.env.EVHOST_REGISTRY, statefile.user())
    assert(os.execute(("ln -s %s %s"):format(elsewhere, place)))
    local child <close> = serve(made, "--state s.db jobs.lua")
    child:await "is not a private folder"
    assert.equal("", (shell.capture("ls " .. elsewhere)))
    has(made:run("run jobs.lua count").stderr, "give --state and --name")
    assert.is_false(made:has_state())
  end)
end)

describe("a script with two paths", function()
  for _, flags in ipairs { "", "--state s.db " } do
    it("has one state and one namespace, with '" .. flags .. "'", function()
      local made = project()
      made:shell "mkdir r1 r2 && cp jobs.lua r1 && cp jobs.lua r2 && ln -s r1 current"
      local first <close> = serve(made, flags .. "r1/jobs.lua")
      local second <close> = serve(made, flags .. "current/jobs.lua")
      assert.equal(first:await "state: (%S+)", second:await "state: (%S+)")
      has(made:expect(0, "run r1/jobs.lua count"), "count 1")
      has(made:expect(0, "run current/jobs.lua count"), "count 2")
      stop(first)
      stop(second)
      made:shell "ln -sfn r2 current"
      local _ <close> = serve(made, flags .. "current/jobs.lua")
      has(made:expect(0, "run current/jobs.lua count"), "count 3")
    end)
  end

  it("keeps its history when the second path comes later, and is then switched", function()
    local made = project()
    made:shell "mkdir r1 r2 && cp jobs.lua r1 && cp jobs.lua r2 && ln -s r1 current"
    stop(serve(made, "--state s.db r1/jobs.lua"))
    has(made:expect(0, "run r1/jobs.lua count"), "count 1")
    stop(serve(made, "--state s.db current/jobs.lua"))
    made:shell "ln -sfn r2 current && rm -r r1"
    stop(serve(made, "--state s.db current/jobs.lua"))
    has(made:expect(0, "run current/jobs.lua count"), "count 2")
  end)
end)

-- Only root can make files for other users.
local as_root = statefile.user() == 0 and describe or pending

as_root("root", function()
  -- Makes what root's host has noted, and its state if `owner` is given, another user's.
  local function hand_over(made, user, owner)
    local script = 'cd "$EVHOST_REGISTRY" && mv evhost-0 evhost-%d && chown -R %d evhost-%d'
    assert.equal(0, made:shell(script:format(user, user, user)).code)
    made:shell(owner and ("chown %d s.db*"):format(owner) or ":")
  end

  it("finds the host of a system user, and leaves its files to it", function()
    local made = project()
    local _ <close> = serve(made, "--state s.db jobs.lua")
    hand_over(made, 999, 999)
    has(made:expect(0, "run jobs.lua count"), "count 1")
    made:expect(0, "pause jobs.lua count")
    has(made:expect(0, "status jobs.lua"), "paused")
    assert.equal("", made:shell("find . -name 's.db*' ! -uid 999").stdout)
    assert.is_false(made:has_state())
  end)

  it("refuses if two system users claim the script", function()
    local made = project()
    stop(serve(made, "--state s.db jobs.lua"))
    hand_over(made, 999, 999)
    local _ <close> = serve(made, "--state other.db jobs.lua")
    hand_over(made, 998)
    made:shell "chown 998 other.db"
    has(made:run("run jobs.lua count").stderr, "several users have run this script")
  end)

  for what, case in pairs {
    ["a file that is not the system user's"] = { "s.db", 999 },
    ["a server that a system user chose"] = { "postgres://127.0.0.1:1/db", 999 },
    ["the state of just any user"] = { "s.db", 12345, 12345 },
  } do
    it("is not led to " .. what, function()
      local made = project(JOB .. " ev.store('s'):get 'k' ev.exit(0)")
      shell.run({ host.path, "--state", case[1], "--name", "x", "jobs.lua" }, {
        cwd = made.folder,
        env = made.env,
      })
      hand_over(made, case[2], case[3])
      local result = made:run "pause jobs.lua count"
      assert.is_true(result.code > 0)
      has(result.stderr, "another user runs this script")
      has(result.stderr, case[1])
    end)
  end
end)
