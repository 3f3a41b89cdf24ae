local commands = require "spec.support.commands"

describe("evhost next", function()
  it("takes @every, and a zone in any letter case", function()
    local line = "next -n 2 --tz europe/berlin --from 2027-01-01T12:01"
    assert.equal(
      "2027-01-01T12:05:00+01:00\n2027-01-01T12:10:00+01:00\n",
      (commands.project():expect(0, line, "@Every 5 minutes"))
    )
    commands.has(select(2, commands.project():expect(2, line, "@every 0s")), "at least 1ms")
  end)
end)
