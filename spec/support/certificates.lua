-- An authority, and certificates that it has signed, made with the openssl command.
local shell = require "spec.support.shell"

local folder = shell.folder()
local certificates = { ca_file = folder .. "/ca.pem" }

local function make(name, arguments)
  local command = "cd %s && openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes "
    .. "-subj /CN=%s -keyout %s.key -out %s.pem %s 2>&1"
  local output, status = shell.capture(command:format(folder, name, name, name, arguments))
  assert(status == 0, output)
  return {
    certificate = ("%s/%s.pem"):format(folder, name),
    key = ("%s/%s.key"):format(folder, name),
  }
end

make("ca", "-days 1000")

-- TLS options for localhost and 127.0.0.1.
function certificates.issue(name, days)
  local names = "-addext subjectAltName=DNS:localhost,IP:127.0.0.1"
  return make(name, ("-CA ca.pem -CAkey ca.key -days %d %s"):format(days, names))
end

certificates.server = certificates.issue("server", 30)

return certificates
