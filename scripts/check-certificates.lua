-- Checks servers' certificates each day, and tells a webhook of any that is bad or expires soon.
--
--   export CERTIFICATE_HOSTS='example.org mail.example.org:993'
--   export CERTIFICATE_WEBHOOK=https://example.org/hook   # optional
--   export CERTIFICATE_DAYS=14                            # the default
--   evhost check-certificates.lua
local ev = require "evhost"
local http = require "evhost.http"
local log = require "evhost.log"

local HOSTS = os.getenv "CERTIFICATE_HOSTS" or "localhost"
local WEBHOOK = os.getenv "CERTIFICATE_WEBHOOK"
local DAYS = tonumber(os.getenv "CERTIFICATE_DAYS" or 14)
assert(DAYS, "CERTIFICATE_DAYS must be a number")

-- A certificate that has expired, is not trusted or is for another name fails the connection.
local function check(address)
  local stream <close>, problem = ev.connect(address, { tls = true })
  if not stream then
    return nil, problem
  end
  local expires = assert(stream:certificate()).expires
  local days = math.floor((expires - ev.time()) / 86400)
  if days < DAYS then
    return nil, ("it expires in %d days, on %s"):format(days, os.date("!%F", expires))
  end
  log.info("the certificate is good", { days_left = days })
  return true
end

local function tell(run)
  if WEBHOOK then
    local text = ("The certificate of %s needs a look: %s"):format(run.name, run.error)
    assert(http.request { url = WEBHOOK, json = { text = text } })
  end
end

for host in HOSTS:gmatch "[^%s,]+" do
  ev.job {
    name = host,
    cron = "0 9 * * *",
    timeout = "30s",
    retry = 1, -- one lost connection says nothing of the certificate
    run = function()
      return check(host:find ":%d+$" and host or host .. ":443")
    end,
    on_failure = tell,
  }
end

ev.run() -- for plain lua5.4; the evhost command does it anyway
