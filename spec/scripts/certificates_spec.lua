local certificates = require "spec.support.certificates"
local ev = require "evhost"
local host = require "spec.support.host"
local json = require "evhost.json"
local serve = require "spec.support.http"
local shell = require "spec.support.shell"

-- The exit status, and what the webhook was told, for a certificate that is good for 30 days.
local function check(env, ...)
  local webhook <close> = serve()
  local server <close> = assert(ev.listen("127.0.0.1:0", type, { tls = certificates.server }))
  env.XDG_STATE_HOME, env.SSL_CERT_FILE = shell.folder(), env.SSL_CERT_FILE or certificates.ca_file
  env.CERTIFICATE_HOSTS, env.CERTIFICATE_WEBHOOK = server:address(), webhook.url
  local command = table.pack(...)
  for _, word in ipairs { host.path, "run", "scripts/check-certificates.lua", server:address() } do
    command[#command + 1] = word
  end
  command.env, command.check, command.n = env, false, nil
  local code = ev.exec(command).code
  return code, webhook.requests[1] and json.decode(webhook.requests[1].body).text
end

describe("scripts/check-certificates.lua", function()
  it("says nothing of a good certificate", function()
    assert.same({ 0 }, { check {} })
  end)

  it("tells of one that expires soon", function()
    local code, text = check { CERTIFICATE_DAYS = "31" }
    assert.equal(1, code)
    assert.matches("^The certificate of 127.0.0.1:%d+ .*expires in 29 days, on %d+%-", text)
  end)

  it("tells of one that has expired", function()
    assert.matches("certificate has expired", select(2, check({}, "faketime", "+40 days")))
  end)
end)
