-- Polls a feed each minute, and prints every new event as a line of JSON. The feed answers
-- GET URL?after=ID with an array of the next events, oldest first, each with an `id`.
--
--   FEED_URL=https://example.org/events evhost poller.lua >>events.jsonl
local ev = require "evhost"
local http = require "evhost.http"
local json = require "evhost.json"

local URL = os.getenv "FEED_URL" or "http://localhost:8080/events"

-- run.state is saved together with an `ok`, and only then. So no event is lost to a failure or a
-- restart, but those of a run that fails come again.
local function poll(run)
  local before = run.state.cursor
  repeat
    local cursor = run.state.cursor
    local response = assert(http.get(URL, { query = { after = cursor } }))
    for _, event in ipairs(assert(json.decode(response.body))) do
      assert(io.stdout:write(json.encode(event), "\n"))
      run.state.cursor = assert(event.id, "an event has no id")
    end
  until run.state.cursor == cursor
  assert(io.stdout:flush())
  run:log(run.state.cursor == before and "nothing new" or "read up to " .. run.state.cursor)
end

ev.job { name = "poll", every = "1m", timeout = "50s", run = poll }

ev.run() -- for plain lua5.4; the evhost command does it anyway
