local crypto = require "evhost.crypto"
local raised = require("spec.support.loop").raised
local shell = require "spec.support.shell"

describe("crypto", function()
  it("hashes as coreutils does", function()
    local text = "a\0b" .. ("é"):rep(5000)
    local path = shell.write(shell.folder() .. "/text", text)
    for _, name in ipairs { "md5", "sha1", "sha256", "sha512" } do
      local expected = shell.capture(name .. "sum " .. shell.quote(path)):match "%x+"
      assert.equal(expected, crypto.hex(crypto.hash(name, text)))
    end
  end)

  it("takes an algorithm's name as people write it", function()
    assert.equal(crypto.hash("sha256", ""), crypto.hash("SHA256", ""))
    assert.equal(crypto.hash("sha256", ""), crypto.hash("SHA-256", ""))
  end)

  it("signs as RFC 4231 says, and with an empty key", function()
    assert.equal(
      "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843",
      crypto.hex(crypto.hmac("sha256", "Jefe", "what do ya want for nothing?"))
    )
    assert.equal(crypto.hmac("sha256", "\0", "x"), crypto.hmac("sha256", "", "x"))
  end)

  it("gives random bytes", function()
    assert.same({ 0, 100000 }, { #crypto.random(0), #crypto.random(100000) })
    assert.not_equal(crypto.random(16), crypto.random(16))
  end)

  it("compares whole strings", function()
    assert.is_true(crypto.equal("a\0b", "a\0b"))
    assert.is_false(crypto.equal("a\0b", "a\0c"))
    assert.is_false(crypto.equal("a", "ab"))
    assert.is_false(crypto.equal("", "a"))
  end)

  it("writes and reads base64 and hex of every length", function()
    local reference = require("mime").b64
    for size = 1, 70 do
      local bytes = ("\xfb\xff\0\x10z"):rep(size):sub(1, size)
      assert.equal(reference(bytes), crypto.base64(bytes))
      assert.equal(bytes, crypto.from_base64(crypto.base64(bytes)))
      assert.equal(bytes, crypto.from_base64(crypto.base64(bytes, "url")))
      assert.equal(bytes, crypto.from_hex(crypto.hex(bytes):upper()))
    end
    assert.equal("-_8", crypto.base64("\xfb\xff", "url"))
    assert.equal("hello", crypto.from_base64 "aGVs\r\nbG8=\n")
    assert.same({ "", "", "" }, { crypto.base64 "", crypto.from_base64 "", crypto.from_hex "" })
  end)

  it("fails on text that is not base64 or hex", function()
    for _, text in ipairs { "a", "aG=s", "aGVs=", "aG===", "aG*s", "aGV\0", "aG\xff" } do
      assert.same({ nil, "the text is not base64", "EINVAL" }, { crypto.from_base64(text) })
    end
    for _, text in ipairs { "a", "0g", "00 " } do
      assert.same({ nil, "the text is not hexadecimal", "EINVAL" }, { crypto.from_hex(text) })
    end
  end)

  it("checks its arguments", function()
    assert.matches("unknown algorithm", raised(crypto.hash, "sha257", ""))
    assert.matches("string expected, got no value", raised(crypto.hmac, "sha256", "text"))
    assert.matches("string expected, got nil", raised(crypto.equal, nil, ""))
    assert.matches("no more arguments", raised(crypto.hash, "sha256", "", "hex"))
    assert.matches("from 0 to 1 GiB", raised(crypto.random, -1))
  end)
end)
