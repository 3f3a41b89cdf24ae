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
      (text:gsub("# name: ", "#\u{A0}name:\u{A0}")),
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
  end)

  it("applies the last value of each variable to every line in the supercronic dialect", function()
    local env = { CRON_TZ = "Asia/Tokyo", A = '"x" y' }
    local text = 'CRON_TZ=UTC\n@daily a\nCRON_TZ=Asia/Tokyo\n@daily b\nA="x" y'
    assert.same({ env, env }, column(text, "env", "supercronic"))
  end)

  it("has a literal %, joined lines and trailing comments in the busybox dialect", function()
    local text = "* * * * * date +%F # why\r\n* * * * * a \\\r\n  b\r\n@daily c # d"
    assert.same({ "date +%F", "a   b", "c # d" }, column(text, "command", "busybox"))
    assert.same({ 1, 2, 4 }, column(text, "line", "busybox"))
    text = "A=1\nPATH=/a # b\nCRON_TZ=UTC\n@daily x"
    assert.same({ { PATH = "/a" } }, column(text, "env", "busybox"))
  end)

  it("takes the flags of cronie and OpenBSD", function()
    local text = "-*/5 * * * * root a\n-@daily root -n b\n@daily root -q -s c\n@daily root -ns d -q"
    assert.same({ "*/5 * * * *", "@daily", "@daily", "@daily" }, column(text, "cron", "system"))
    assert.same({ "a", "b", "c", "d -q" }, column(text, "command", "system"))
    assert.same({ false, true, false, true }, column(text, "mails_only_failures", "system"))
    assert.same({ false, false, "skip", "skip" }, column(text, "overlap", "system"))
  end)

  it("takes overlap and catch-up from the comments above an entry", function()
    local text =
      "# Overlap: Allow\n# it may run for an hour or so\n#catch-up:last\n@daily a\n@daily b"
    assert.same({ "allow", false }, column(text, "overlap"))
    assert.same({ "last", false }, column(text, "catch_up"))
    assert.same({ false }, column("# overlap: allow\n# @daily a\n@daily b", "overlap"))
  end)

  for _, case in ipairs {
    { "@daily backup nightly", "'backup' is taken for a command" },
    { "# overlap: alow\n@daily x", "did you mean 'allow'?" },
    { "RANDOM_DELAY=1441\n@daily x", "RANDOM_DELAY is ignored" },
    { "@daily echo a\\\\b", "Debian's cron would drop one" },
    { "MAILTO=me\n@daily x", "MAILTO sends no mail", "supercronic" },
    { "A=1\n@daily x", "'A' is ignored", "busybox" },
    { "* * * * * curl a/#b", "a # ends the command", "busybox" },
  } do
    local text, message, dialect = table.unpack(case)
    it(("accepts %q with a warning"):format(text), function()
      local crontab = parse(text, dialect)
      assert.same({ 1, 0, 1 }, { #crontab.entries, #crontab.problems, #crontab.warnings })
      assert.matches(message, crontab.warnings[1].message, 1, true)
    end)
  end

  for _, case in ipairs {
    { "61 * * * * x", "bad minute field '61'" },
    { "* * * * x y", "bad day of week field 'x'" },
    { "* * * x", "expected five time fields" },
    { "* * * * *", "no command" },
    { "@daily %x", "no command" },
    { "@every 5m x", "'@every' names no times" },
    { "@daily -x y", "got the option '-x'" },
    { "@daily -n x", "got the option '-n'", "busybox" },
    { "* * * * * echo 'a # b'", "a # ends the command", "busybox" },
    { "@daily a\0b", "zero byte" },
    { "export A=1", "without 'export'" },
    { 'A="1" # one', "must end with that quote" },
    { "A\u{A0}=1", [[bad variable name 'A\xc2\xa0']] },
    { "0\u{A0}3\u{A0}* * * x", "no-break space" },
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
    { "0 0 1 1 * 2130 x", "bad year field '2130'", "supercronic" },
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
