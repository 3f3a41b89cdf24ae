local host = require "spec.support.host"

describe("ev.secret", function()
  for _, format in ipairs { "text", "json" } do
    it("masks the text in every part of a " .. format .. " log from then on", function()
      local code = [[
        local log = require "evhost.log"
        local token = 'hunter"2\1'
        log.info "before: 271828"
        assert(ev.secret(token) == token)
        ev.secret "271828"
        log.info("a" .. token .. "b", { job = token, [token] = token, pin = 271828 })
        error(token)]]
      local log = host.run(code, { flags = { "--log", format } }).stderr
      assert.matches("before: 271828", log)
      assert.not_matches("hunter", log)
      assert.matches("a%*%*%*b", log)
      assert.matches(format == "json" and '"pin":"%*%*%*"' or "pin=%*%*%*", log)
      assert.equal(6, select(2, log:gsub("%*%*%*", "")), log)
    end)
  end

  it("masks secrets that overlap, a file's line, and the lines of a key", function()
    local output = host.output [[
      local mask = require("evhost.internal").mask
      for _, text in ipairs { "", " ", "abcd", "cdef", "bc", "~", "token\r\n",
        "{\nfirst line of a key\n  second line of it\n}" } do ev.secret(text) end
      print(mask "x abcdef y abcdabcd a bc~")
      print(mask "token, {second line of it}")
      print(mask "{\nfirst line of a key\n  second line of it\n}", mask "", mask "plain")]]
    assert.equal("x *** y ****** a ******\n***, {***}\n***\t\tplain\n", output)
  end)

  it("refuses a variable that is not set", function()
    assert.matches("string expected, got nil", host.run("ev.secret(os.getenv 'NOT_SET')").stderr)
  end)
end)
