local account = require "evhost.account"
local definitions = require "evhost.crontab.definitions"

local function read(text, dialect, any_user)
  return definitions.read(text, { path = "-", dialect = dialect or "user" }, {}, any_user)
end

local function job(text, dialect)
  local found, problems = read(text, dialect, true)
  assert.same({}, problems)
  return found[#found].job
end

describe("the jobs of a crontab", function()
  it("run in the file's shell, zone and home", function()
    local me = account.find().name
    local env = { SHELL = "/bin/bash", CRON_TZ = "Asia/Tokyo", HOME = "/srv" }
    env.LOGNAME, env.USER = me, me
    local command = { "/bin/bash", "-c", "cat", stdin = "x\n", env = env, cwd = "/srv" }
    command.leave_running = true
    assert.same(
      { name = "n", cron = "1 2 * * *", tz = "Asia/Tokyo", command = command },
      job "SHELL=/bin/bash\nCRON_TZ=Asia/Tokyo\nHOME=/srv\nLOGNAME=x\n# name: n\n1 2 * * * cat%x"
    )
    assert.is_nil(job("CRON_TZ=Asia/Tokyo\nCRON_TZ=\n@daily x").tz)
  end)

  it("start at home under sh, but inherit the folder as supercronic", function()
    local command = job("@daily x").command
    assert.same({ "/bin/sh", os.getenv "HOME" }, { command[1], command.cwd })
    assert.is_nil(job("HOME=/srv\n@daily x", "supercronic").command.cwd)
  end)

  it("are delayed by up to RANDOM_DELAY minutes where their cron has it", function()
    assert.equal(1200, job("RANDOM_DELAY=20\n@daily x").jitter)
    assert.is_nil(job("RANDOM_DELAY=20\n@reboot x").jitter)
    assert.is_nil(job("RANDOM_DELAY=20\n@daily x", "supercronic").jitter)
  end)

  it("keep what ~ stands for when their line moves or their command changes", function()
    local cron = job("# name: n\n~ ~ * * * x").cron
    assert.equal(cron, job("@daily y\n# name: n\n~ ~ * * * z").cron)
    assert.not_equal(cron, job("# name: m\n~ ~ * * * x").cron)
  end)

  it("run as another user, or are refused", function()
    local other = account.uid() == 0 and "nobody" or "root"
    local text = "@daily " .. other .. " x"
    assert.equal(other, job(text, "system").command.user)
    local found, problems = read(text, "system", false)
    assert.same({}, found)
    assert.same(
      { { line = 1, message = "only root can run a command as '" .. other .. "'" } },
      problems
    )
  end)
end)
