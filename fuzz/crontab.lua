-- What crontab.c checks of each input.
package.path = "bindings/?.lua"
local parser = require "evhost.crontab.parser"
local schedule = require "evhost.schedule"

local system = {
  is_user = function(word)
    return word == "root" or word == "mail"
  end,
  is_program = function(word)
    return word == "mail"
  end,
}

return function(text)
  for _, dialect in ipairs { "user", "system", "busybox", "supercronic" } do
    local crontab, names, lines = parser.parse(text, dialect, system), {}, {}
    for _, entry in ipairs(crontab.entries) do
      assert(entry.name ~= "" and not names[entry.name])
      assert(not entry.cron or entry.cron == "@reboot" or schedule.cron(entry.cron))
      assert(entry.command:find "%S" and not entry.command:find "[\0\r\n]")
      assert((entry.user ~= nil) == (dialect == "system"))
      names[entry.name], lines[entry.line] = true, true
    end
    for _, problem in ipairs(crontab.problems) do
      assert(not lines[problem.line] and problem.message:find "^[ -~]+$")
    end
  end
end
