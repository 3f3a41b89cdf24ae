-- Checks the URLs on standard input, one a line, 20 at a time. Exits 1 if any fails.
--
--   evhost check-urls.lua <urls.txt
local ev = require "evhost"
local http = require "evhost.http"
local log = require "evhost.log"

local AT_ONCE = 20

local function check(url)
  local response, message = http.get(url, { timeout = "10s" })
  if response then
    print(
      ("ok   %s %d in %.0f ms"):format(log.escape(url), response.status, response.elapsed * 1000)
    )
  else
    print(("FAIL %s %s"):format(log.escape(url), message))
  end
  return response ~= nil
end

ev.spawn(function()
  local slots, failures = ev.semaphore(AT_ONCE), 0
  ev.group(function(group)
    for line in ev.stdin:lines() do
      local url = line:match "^%s*([^#%s].-)%s*$" -- skips blank lines and comments
      if url then
        local slot = slots:acquire()
        group:spawn(function()
          local _ <close> = slot
          if not check(url) then
            failures = failures + 1
          end
        end)
      end
    end
  end)
  ev.exit(failures == 0 and 0 or 1)
end)

ev.run() -- for plain lua5.4; the evhost command does it anyway
