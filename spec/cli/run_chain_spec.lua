local shell = require "spec.support.shell"

local EVHOST = require("spec.support.host").path

describe("evhost run, of a job that triggers another", function()
  for command, code in pairs { ["exit 0"] = 0, ["exit 3"] = 1 } do
    it(("exits %d if the other's command is %s"):format(code, command), function()
      local folder = shell.folder()
      local script = shell.write(
        folder .. "/jobs.lua",
        ([[
        local ev = require "evhost"
        local second = ev.job { name = "second", command = %q }
        ev.job { name = "first", command = "true", on_success = function() second:trigger() end }
      ]]):format(command)
      )
      local result = shell.run { EVHOST, "run", "--state", folder .. "/s.db", script, "first" }
      assert.matches("%[second%] started", result.stderr)
      assert.equal(code, result.code)
    end)
  end
end)
