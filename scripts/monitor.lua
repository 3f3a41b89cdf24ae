-- Checks sites each minute, and tells a webhook when one goes down and when it is back.
--
--   export MONITOR_SITES='shop=https://shop.example.org/ blog=https://blog.example.org/'
--   export MONITOR_WEBHOOK=https://example.org/hook
--   evhost monitor.lua           # and `evhost status monitor.lua` shows which are up
local ev = require "evhost"
local http = require "evhost.http"

local SITES = os.getenv "MONITOR_SITES" or "local=http://localhost:8080/"
local WEBHOOK = os.getenv "MONITOR_WEBHOOK" or "http://localhost:8080/hook"

-- Not run.state, which a failed run does not save.
local last_told = ev.store "last told"

-- An alert that cannot be delivered is tried again after the next check.
local function tell_of_change(run)
  local condition = run.status == "ok" and "up" or "down"
  if run.status ~= "interrupted" and condition ~= (last_told:get(run.name) or "up") then
    local text = ("%s is %s%s"):format(run.name, condition, run.error and ": " .. run.error or "")
    assert(http.request { url = WEBHOOK, json = { text = text } })
    last_told:set(run.name, condition)
  end
end

for site in SITES:gmatch "%S+" do
  local name, url = site:match "^([%w._-]+)=(.+)"
  assert(name, "MONITOR_SITES must be a list of NAME=URL")
  ev.job {
    name = name,
    every = "1m",
    retry = 1, -- one lost request is no outage
    run = function()
      return http.get(url, { timeout = "10s" }) -- `nil, message` fails the run
    end,
    on_success = tell_of_change,
    on_failure = tell_of_change,
  }
end

ev.run() -- for plain lua5.4; the evhost command does it anyway
