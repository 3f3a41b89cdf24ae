local options = require "evhost.options"
local raised = require("spec.support.loop").raised

describe("the checks of a Lua module's calls", function()
  local Thing = {}
  Thing.__index = Thing
  function Thing:get(key, ...)
    options.check_method("thing:get", self, Thing, ...)
    return key
  end
  local function find(name, ...)
    options.check_extra("find", ...)
    return name
  end
  local thing = setmetatable({}, Thing)

  it("let the right arguments and trailing nils pass", function()
    assert.equal("a", thing:get("a", nil))
    assert.equal("a", find("a", nil, nil))
  end)

  it("blame the caller's line for a dot or a surplus argument", function()
    for expected, mistake in pairs {
      ["call it as thing:get%(%.%.%.%), with a colon"] = function()
        thing.get "a"
      end,
      ["thing:get: too many arguments.*ev%.timeout"] = function()
        thing:get("a", 0.1)
      end,
      ["find: too many arguments.*ev%.timeout"] = function()
        find("a", nil, false)
      end,
    } do
      local line = debug.getinfo(mistake, "S").linedefined + 1
      assert.matches(("options_spec.lua:%d: %s"):format(line, expected), raised(mistake))
    end
  end)
end)
