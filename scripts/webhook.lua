-- Receives webhooks that are signed as GitHub's are, and gives each to a command. It answers once
-- the event is on disk, so a slow or failing command loses none.
--
--   WEBHOOK_SECRET=... WEBHOOK_COMMAND=./deploy.sh evhost webhook.lua 127.0.0.1:8080
local crypto = require "evhost.crypto"
local ev = require "evhost"
local http = require "evhost.http"

local SECRET = os.getenv "WEBHOOK_SECRET" or ""
assert(#SECRET >= 16, "set WEBHOOK_SECRET to at least 16 characters")
ev.secret(SECRET)

-- The command finds the event in the file that $EVHOST_PAYLOAD_FILE names.
local handle = ev.job {
  name = "webhook",
  command = { os.getenv "WEBHOOK_COMMAND" or "./deploy.sh", env = { WEBHOOK_SECRET = false } },
  concurrency = 1,
  timeout = "10m",
  retry = { times = 5, backoff = "30s" },
}

local function receive(request)
  local signature = "sha256=" .. crypto.hex(crypto.hmac("sha256", SECRET, request:body()))
  if not crypto.equal(signature, request.headers["X-Hub-Signature-256"] or "") then
    return { status = 401, body = "bad signature" }
  end
  -- Only the body is signed, so that is what tells a repeat: a delivery's id could be changed.
  local key = crypto.hex(crypto.hash("sha256", request:body()))
  local id, is_new = handle:enqueue(request:json(), { key = key, unique_for = "7d" })
  return { status = is_new and 202 or 200, json = { run = id } }
end

local limits = { max_body = 1 << 20 } -- what a payload can hold
local server = assert(http.serve(arg[1] or "127.0.0.1:8080", { ["POST /hook"] = receive }, limits))
require("evhost.log").info("listening on " .. server:address())

ev.run() -- for plain lua5.4; the evhost command does it anyway
