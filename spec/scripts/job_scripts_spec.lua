-- The examples of jobs in scripts/.
local ev = require "evhost"
local json = require "evhost.json"
local serve = require "spec.support.http"
local shell = require "spec.support.shell"

local EVHOST = require("spec.support.host").path

-- Waits in the loop, so that this process's servers can answer.
local function run_job(name, job, env)
  env.XDG_STATE_HOME, env.no_proxy = env.XDG_STATE_HOME or shell.folder(), "*"
  return ev.exec { EVHOST, "run", "scripts/" .. name, job, env = env, check = false }
end

describe("scripts/demo.lua", function()
  it("shows a retry, a skipped run and the status, and leaves nothing behind", function()
    local folder = shell.folder()
    local env = { TMPDIR = folder, XDG_STATE_HOME = folder, EVHOST_STATE = folder .. "/mine.db" }
    local result = shell.run({ EVHOST, "scripts/demo.lua" }, { env = env })
    assert.same({ 0, "" }, { result.code, result.stderr })
    assert.matches("%[sync%] started, attempt 2\n", result.stdout)
    assert.matches("%[report%] skipped", result.stdout)
    assert.matches("\nnightly +30 2 %* %* %* +Europe/Berlin [^\n]* ok ", result.stdout)
    assert.matches("\n  counting\n  42 orders\n", result.stdout)
    assert.is_false(require("spec.support.processes").is_alive(result.stdout:match "pid (%d+)"))
    assert.equal("", (shell.capture("ls -A " .. folder)))
  end)
end)

describe("scripts/backup.lua", function()
  local function old_backups()
    local folder = shell.folder()
    for day = 1, 8 do
      shell.write(("%s/backup-2020-01-%02d.tar.gz"):format(folder, day), "old")
    end
    shell.write(folder .. "/another.tar.gz", "not ours")
    return folder
  end

  it("writes an archive, and keeps the latest seven", function()
    local from, to = shell.folder(), old_backups()
    shell.write(from .. "/orders", "42\n")
    local env = { BACKUP_FROM = from, BACKUP_TO = to, BACKUP_WEBHOOK = false }
    assert.equal(0, run_job("backup.lua", "backup", env).code)
    local listing = shell.capture("ls " .. to)
    local newest = listing:match "^another.tar.gz\nbackup%-2020%-01%-03.*%-08.tar.gz\n(%S+)\n$"
    assert.equal("42\n", (shell.capture(("tar -xzOf %s/%s ./orders"):format(to, newest))))
  end)

  it("removes nothing when the first stage fails, and tells the webhook once", function()
    local server <close>, to = serve(), old_backups()
    local env = { BACKUP_FROM = to .. "/missing", BACKUP_TO = to, BACKUP_BACKOFF = "1ms" }
    env.BACKUP_WEBHOOK = server.url
    assert.equal(1, run_job("backup.lua", "backup", env).code)
    assert.equal("8\n", (shell.capture(("ls %s/backup-* | wc -l"):format(to))))
    assert.equal(1, #server.requests)
    local message = json.decode(server.requests[1].body)
    assert.same({ "failed", 4 }, { message.status, message.attempts })
    assert.matches("tar.*missing", message.text)
  end)
end)

describe("scripts/backup_spec.lua", function()
  for name, program in pairs { ["plain Lua"] = "lua5.4", evhost = EVHOST } do
    it("passes under " .. name, function()
      local result = shell.run { program, arg[0], "scripts/backup_spec.lua" }
      assert.matches("2 successes / 0 failures / 0 errors", result.stdout)
      -- On a slow machine, loading busted is long enough for the host's warning.
      local errors = result.stderr:gsub("[^\n]*has held the loop[^\n]*\n", "")
      assert.same({ 0, "" }, { result.code, errors })
    end)
  end
end)

describe("scripts/monitor.lua", function()
  it("tells of each change once, and again if the webhook missed it", function()
    local site, hook, told = 200, 200, {}
    local server <close> = serve(function(request)
      if request.path == "/hook" and hook == 200 then
        told[#told + 1] = json.decode(request.body).text:gsub(": .*status", ":")
      end
      return { status = request.path == "/hook" and hook or site }
    end)
    local env = { MONITOR_SITES = "shop=" .. server.url, MONITOR_WEBHOOK = server.url .. "/hook" }
    local steps = { { 200, 200 }, { 503, 200 }, { 503, 200 }, { 200, 500 }, { 200, 200 } }
    local codes = {}
    for i, step in ipairs(steps) do
      site, hook = table.unpack(step)
      codes[i] = run_job("monitor.lua", "shop", env).code
    end
    assert.same({ 0, 1, 1, 0, 0 }, codes)
    assert.same({ "shop is down: 503 Words", "shop is up" }, told)
  end)
end)

describe("scripts/poller.lua", function()
  it("goes on from its cursor after a restart, and after a failure", function()
    local last, is_down = 3, false
    local server <close> = serve(function(request)
      local after, page = tonumber(request.path:match "after=(%d+)") or 0, json.array {}
      for id = after + 1, math.min(after + 2, last) do
        page[#page + 1] = { id = id }
      end
      return is_down and { status = 503 } or json.encode(page)
    end)
    local env = { FEED_URL = server.url .. "/events" }
    local function poll()
      local result = run_job("poller.lua", "poll", env)
      return { result.code, (result.stdout:gsub("%D", "")) }
    end
    assert.same({ 0, "123" }, poll())
    assert.same({ 0, "" }, poll())
    last, is_down = 5, true
    assert.same({ 1, "" }, poll())
    is_down = false
    assert.same({ 0, "45" }, poll())
  end)
end)
