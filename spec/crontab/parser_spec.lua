local account = require "evhost.account"
local definitions = require "evhost.crontab.definitions"
local parser = require "evhost.crontab.parser"

local system = {
  is_user = function(word)
    return word == "root" or word == "mail" or word == "backup"
  end,
  is_program = function(word)
    return word == "mail"
  end,
}

local function parse(text, dialect)
  return parser.parse(text, dialect or "user", system)
end

local function column(text, field, dialect)
  local crontab, values = parse(text, dialect), {}
  assert.same({}, crontab.problems)
  for i, entry in ipairs(crontab.entries) do
    values[i] = entry[field] or false
  end
  return values
end

describe("a crontab", function()
  it("applies variables to later lines, unexpanded", function()
    local text = 'A = 1 # 2\n@daily a\nA=\' x \'\n"B"="$A"\nC=\n@daily b=c d\nD=4'
    assert.same({ { A = "1 # 2" }, { A = " x ", B = "$A", C = "" } }, column(text, "env"))
  end)

  it("reads the same however it was saved", function()
    local text = "A=1\n\n# name: one\n0 5 * * mon x%y\n@reboot z\n"
    for _, saved in ipairs {
      text:sub(1, -2),
      "\u{FEFF}" .. text,
      (text:gsub("\n", "\r\n")),
      (text:gsub("\n", "\r")),
      (text:gsub("\n", " \t\n  ")),
      (text:gsub(" ", "\t")),
      (text:gsub("reboot", "REBOOT"):gsub("name", "Name")),
    } do
      assert.same(parse(text), parse(saved))
    end
    assert.same({ 4, 5 }, column(text, "line"))
  end)

  for line, expected in pairs {
    ["cat%one%two"] = { "cat", "one\ntwo\n" },
    ["cat%one%%"] = { "cat", "one\n\n" },
    ["cat%50\\% \\n"] = { "cat", "50% \\n\n" },
    ["date +\\%F\\%T"] = { "date +%F%T", false },
    ["echo \\\\%in"] = { "echo \\\\", "in\n" },
    ["sed 's/(/\"/' \\' # it's%in"] = { "sed 's/(/\"/' \\' # it's", "in\n" },
    ["mail joe%Hello"] = { "mail joe", "Hello\n" },
    ["backup --full"] = { "backup --full", false },
    ["7z a  b"] = { "7z a  b", false },
  } do
    it("reads the command " .. line, function()
      local text = "* * * * * " .. line
      assert.same(expected, { column(text, "command")[1], column(text, "stdin")[1] })
    end)
  end

  it("has a user column in the system dialect", function()
    local text = "17 * * * *\troot\tcd / && x\n@daily mail y"
    assert.same({ "root", "mail" }, column(text, "user", "system"))
    assert.same({ "cd / && x", "y" }, column(text, "command", "system"))
  end)

  it("has seconds, years and a literal % in the supercronic dialect", function()
    local text = "*/2 1 2 3 4 5 * date +%F\n1 2 3 4 5 * a\\%\n1 2 3 4 5 b"
    assert.same({ "*/2 1 2 3 4 5", "1 2 3 4 5", "1 2 3 4 5" }, column(text, "cron", "supercronic"))
    assert.same({ "date +%F", "a\\%", "b" }, column(text, "command", "supercronic"))
    assert.matches("later lines only", parse(text .. "\nA=1", "supercronic").warnings[1].message)
  end)

  for _, case in ipairs {
    { "61 * * * * x", "bad minute field '61'" },
    { "* * * * x y", "bad day of week field 'x'" },
    { "* * * x", "expected five time fields" },
    { "* * * * *", "no command" },
    { "@daily %x", "no command" },
    { "@every 5m x", "'@every' names no times" },
    { "@daily -n x", "got the option '-n'" },
    { "@daily a\0b", "zero byte" },
    { "export A=1", "without 'export'" },
    { 'A="1" # one', "must end with that quote" },
    { "A\u{A0}=1", [[bad variable name 'A\xc2\xa0']] },
    { "SHELL=", "SHELL is empty" },
    { "CRON_TZ=Asia/Tokio", "unknown time zone 'Asia/Tokio'" },
    { "TZ=UTC 0 5 * * * x", "a line of its own" },
    { "0 30 2 * * * x", "need dialect 'supercronic'" },
    { "0 0 12 * * MON-FRI x", "need dialect 'supercronic'" },
    { "* * * * * * root x", "need dialect 'supercronic'", "system" },
    { "@daily date +%F", "unescaped %" },
    { "@daily tar cf $(date +%F).tar .", "unescaped %" },
    { "@daily echo '100% sure'", "unescaped %" },
    { "@daily root /bin/x", "needs dialect 'system'" },
    { "@daily root /bin/x", "needs dialect 'system'", "supercronic" },
    { "@daily echo x", "expected an existing user", "system" },
    { "@daily mail -s x", "expected an existing user", "system" },
    { "@daily root", "and then a command", "system" },
    { "0 0 1 1 * 2030 x", "bad year field '2030'", "supercronic" },
    { "0 0 12 * * MON x", "seconds need seven fields", "supercronic" },
  } do
    local line, message, dialect = table.unpack(case)
    it(("reports each %q as %s"):format(line, dialect or "user"), function()
      local crontab = parse(line .. "\n\n" .. line, dialect)
      assert.same({}, crontab.entries)
      assert.same({ 1, 3 }, { crontab.problems[1].line, crontab.problems[2].line })
      assert.matches(message, crontab.problems[1].message, 1, true)
    end)
  end

  it("names UTF-16 as the cause", function()
    assert.matches("UTF%-16", parse("\xFF\xFE#\0\n\0").problems[1].message)
  end)

  it("says once that MAILTO sends no mail", function()
    local warnings = parse("\nMAILTO=a\n@daily x\nMAILTO=b").warnings
    assert.same({ 1, 2 }, { #warnings, warnings[1].line })
  end)
end)

describe("the name of a crontab entry", function()
  for command, name in pairs {
    ["/usr/local/bin/backup.sh --full >/dev/null 2>&1"] = "backup.sh",
    ["cd /srv/app && LANG=C php artisan schedule:run"] = "php-artisan",
    ["test -x /a || { cd / && run-parts --report /etc/cron.daily; }"] = "run-parts-cron.daily",
    ["redis-cli -a hunter2 save"] = "redis-cli-save",
    ["curl https://example.org/token"] = "curl",
    ["nice -n 19 ionice -c3 /usr/bin/updatedb"] = "updatedb",
    ["/usr/bin/flock -n /run/x.lock timeout 5m /opt/sync.sh all"] = "sync.sh-all",
    ["/bin/bash -l -c 'cd /app && A=b rake sitemap'"] = "rake-sitemap",
    ["sudo -u www php cron.php"] = "php-cron.php",
    ["env A=secret mysqldump -p secret shop"] = "mysqldump-shop",
    ["> x"] = "job",
  } do
    it("is " .. name .. " and a digest for " .. command, function()
      assert.equal(name, column("@daily " .. command, "name")[1]:match "^(.*)%-%x%x%x%x$")
    end)
  end

  it("is the same in every release, whatever the schedule and the other lines", function()
    assert.equal("echo-daily-9aa3", column("@daily echo daily", "name")[1])
    assert.equal("echo-daily-9aa3", column("A=1\n@daily b\n1 * * * * echo daily", "name")[2])
  end)

  it("tells like lines apart, wherever they stand", function()
    local a, b, c = "A=1\n@daily x\n", "A=1\n@hourly x\n", "A=2\n@daily x\n"
    local names = column(a .. b .. c, "name")
    assert.same({ names[3], names[2], names[1] }, column(c .. b .. a, "name"))
    local distinct = {}
    for _, name in ipairs(column(a .. a .. b .. c, "name")) do
      assert.is_nil(distinct[name])
      distinct[name] = true
    end
  end)

  it("comes from the comment above", function()
    local names = column("#name:db dump\n# why\n@daily a\n@daily b", "name")
    assert.same({ "db dump", "b-" }, { names[1], names[2]:sub(1, 2) })
    assert.matches("^b%-", column("# name: a\n# 0 5 * * * a\n@daily b", "name")[1])
    assert.same(
      { { line = 4, message = "the name 'a' is taken by line 2" } },
      parse("# name: a\n@daily a\n# name: a\n@daily b").problems
    )
  end)
end)

describe("the jobs of a crontab", function()
  local function job(text, dialect)
    local found, problems = definitions.read(text, dialect or "user", true)
    assert.same({}, problems)
    return found[#found].job
  end

  it("run in the file's shell, zone and home, and catch nothing up", function()
    local env = { SHELL = "/bin/bash", CRON_TZ = "Asia/Tokyo", HOME = "/srv" }
    assert.same({
      name = "n",
      cron = "1 2 * * *",
      tz = "Asia/Tokyo",
      catch_up = "none",
      command = {
        "/bin/bash",
        "-c",
        "cat",
        stdin = "x\n",
        env = env,
        cwd = "/srv",
        leave_running = true,
      },
    }, job "SHELL=/bin/bash\nCRON_TZ=Asia/Tokyo\nHOME=/srv\n# name: n\n1 2 * * * cat%x")
    assert.is_nil(job("CRON_TZ=Asia/Tokyo\nCRON_TZ=\n@daily x").tz)
  end)

  it("start at home under sh, but inherit the folder as supercronic", function()
    local command = { "/bin/sh", "-c", "x", env = {}, cwd = os.getenv "HOME", leave_running = true }
    assert.same(command, job("@daily x").command)
    assert.is_nil(job("HOME=/srv\n@daily x", "supercronic").command.cwd)
  end)

  it("run as another user, or are refused", function()
    local other = account.uid() == 0 and "nobody" or "root"
    local text = "@daily " .. other .. " x\nbad"
    local command = definitions.read(text, "system", true)[1].job.command
    assert.equal(other, command.user)
    local home = account.find(other).home
    assert.same({ HOME = home, LOGNAME = other, USER = other, EVHOST_STATE = false }, command.env)
    local found, problems = definitions.read(text, "system", false)
    assert.same({}, found)
    assert.same(
      { line = 1, message = "only root can run a command as '" .. other .. "'" },
      problems[2]
    )
  end)

  local sample = io.open "../shared/data/sample.crontab"
  if sample then
    local text = sample:read "a"
    sample:close()
    it("cover the forms that real crontabs use", function()
      local found, problems = definitions.read(text, "user", false)
      assert.same({ 7, 0 }, { #found, #problems })
      assert.equal("hello  there", found[1].job.command.env.GREETING)
      assert.matches("date +%F)", found[2].job.command[3], 1, true)
      assert.equal("first line\nsecond line\n", found[3].job.command.stdin)
      assert.equal("@reboot", found[6].job.cron)
      assert.same(
        { "Asia/Tokyo", "changed" },
        { found[7].job.tz, found[7].job.command.env.GREETING }
      )
    end)
  end
end)
