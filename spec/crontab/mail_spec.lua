-- MAILTO, with a stand-in for sendmail at the front of PATH.
local account = require "evhost.account"
local commands = require "spec.support.commands"
local mail = require "evhost.crontab.mail"

local has = commands.has

local function project_of(text, code, ending)
  local project = commands.project(code)
  project:write("my.crontab", text)
  local stand_in = '#!/bin/sh\n{ echo "$*"; cat; } >>%s/mail\n%s\n'
  project:write("sendmail", stand_in:format(project.folder, ending or ""))
  project:shell "chmod 755 sendmail"
  project.env.PATH = project.folder .. ":" .. os.getenv "PATH"
  return project
end

local function mail_of(text, dialect)
  local project = project_of(text)
  project:expect(0, "--crontab my.crontab --dialect", dialect or "user")
  return project:read "mail"
end

describe("MAILTO", function()
  it("gets both outputs in order, from MAILFROM", function()
    local command = "echo one; echo two >&2; echo ."
    assert.equal(
      table.concat({
        "-i -t -f cron@example.org",
        "From: Cron <cron@example.org>",
        "To: ops@example.org, " .. account.find().name,
        ("Subject: Cron <%s@%s> %s"):format(account.find().name, account.machine(), command),
        "MIME-Version: 1.0",
        "Content-Type: text/plain; charset=UTF-8",
        "Content-Transfer-Encoding: 8bit",
        "Auto-Submitted: auto-generated",
        "\none\ntwo\n.\n",
      }, "\n"),
      mail_of(
        "MAILTO=ops@example.org, $LOGNAME\nMAILFROM=Cron <cron@example.org>\n@reboot " .. command
      )
    )
  end)

  it("gets nothing if there is no output, if it is unset or empty, or as supercronic", function()
    assert.is_nil(mail_of '@reboot echo a\nMAILTO=me\n@reboot false\nMAILTO=""\n@reboot echo b')
    assert.is_nil(mail_of("MAILTO=me\n@reboot echo a", "supercronic"))
  end)

  it("gets the whole of a long output", function()
    local body = mail_of("MAILTO=me\n@reboot seq 20000"):match "\n\n(.*)"
    assert.same({ "1\n2\n", 20000 }, { body:sub(1, 4), select(2, body:gsub("\n", "")) })
  end)

  it("gets only the failures of an entry with -n", function()
    local sent = mail_of "MAILTO=me\n@reboot -n echo fine\n@reboot -n echo broken; false"
    assert.matches("\n\nbroken\n$", sent)
    assert.is_nil(sent:find "fine")
  end)

  it("has a subject in ASCII, and the crontab's content type", function()
    local sent = mail_of "MAILTO=me\nCONTENT_TYPE=text/html\n@reboot echo\tgrüß"
    local subject = sent:match "Subject: (.-)\nMIME"
    subject = subject:gsub("=%?UTF%-8%?Q%?(.-)%?=%s*", "%1"):gsub("=(%x%x)", function(digits)
      return string.char(tonumber(digits, 16))
    end)
    assert.matches("> echo grüß$", subject)
    assert.matches("^[ -~\n]*Content%-Type: text/html\n", sent)
  end)

  it("logs a sendmail that fails, and still calls the script's hook", function()
    local project = project_of(
      "MAILTO=me\n@reboot echo a",
      'ev.crontab("my.crontab", { on_success = function(run) io.write(run.output) end })',
      "echo no route >&2; exit 75"
    )
    local stdout, log = project:expect(0, "jobs.lua")
    assert.equal("a\n", stdout)
    has(log, "cannot mail the output: sendmail exited with status 75: no route")
  end)

  if not mail.find_sendmail {} then
    it("is reported by check where there is no sendmail", function()
      local project = project_of "MAILTO=me\n@daily a\n@daily b"
      assert.equal("", select(2, project:expect(0, "check --crontab my.crontab")))
      project.env.PATH = nil
      local _, log = project:expect(0, "check --crontab my.crontab")
      assert.matches("^[^\n]*my.crontab:2: MAILTO can send no mail: there is no sendmail.-\n$", log)
    end)
  end
end)
