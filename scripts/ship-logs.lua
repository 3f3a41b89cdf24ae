-- Sends a log's lines to a collector, in batches, across rotations and restarts.
--
--   evhost ship-logs.lua /var/log/app.log https://logs.example.org/ingest
local ev = require "evhost"
local http = require "evhost.http"
local log = require "evhost.log"

local path, url = ...
local BATCH_BYTES, BATCH_TIME = 1 << 20, "250ms"

-- Waits for one line, and then briefly for more. A timeout loses no line.
local function next_batch(follower)
  local line, cursor = follower()
  local lines, bytes = { line }, #line
  ev.timeout(BATCH_TIME, function()
    while bytes < BATCH_BYTES do
      line, cursor = follower()
      lines[#lines + 1], bytes = line, bytes + #line + 1
    end
  end)
  return table.concat(lines, "\n") .. "\n", cursor
end

local function deliver(batch)
  local request = { url = url, headers = { ["Content-Type"] = "text/plain" }, body = batch }
  local pause = 0.25
  while true do
    local response, message = http.request(request)
    if response then
      return
    end
    log.warn(message, { retry_in = pause })
    ev.sleep(pause)
    pause = math.min(2 * pause, 60)
  end
end

-- The cursor is saved after the delivery: a crash between the two repeats a batch, and loses none.
ev.spawn(function()
  assert(path and url, "usage: evhost ship-logs.lua FILE URL")
  local cursors = ev.store "cursors"
  local follower <close> = ev.follow(path, { from = cursors:get(path) })
  while true do
    local batch, cursor = next_batch(follower)
    deliver(batch)
    cursors:set(path, cursor)
    log.info("shipped", { bytes = #batch })
  end
end)

ev.run() -- for plain lua5.4; the evhost command does it anyway
