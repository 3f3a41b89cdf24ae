-- evhost run: runs one job now, in the foreground.
local activity = require "evhost.activity"
local ev = require "evhost"
local internal = require "evhost.internal"
local log = require "evhost.log"
local source = require "evhost.cli.source"
local statuses = require "evhost.storage.statuses"

local EXIT_CODES = { ok = 0, skipped = 75 } -- EX_TEMPFAIL

-- Whoever presses Ctrl-C means the job, which is all that runs here.
local DEFAULT_GRACE = 1

---@param request evhost.cli.Request
---@param load function
return function(request, load)
  ev.mode = "run"
  internal.disable_run()
  internal.set_grace(internal.settings.grace or DEFAULT_GRACE)
  local status
  -- SIGTERM alone would exit 0, although the job did not succeed.
  internal.on_finish(function()
    ev.exit(EXIT_CODES[status] or 1)
  end)
  local watch = source.watch_top_level(function()
    log.warn("the job starts when the top level ends; put a main loop in ev.spawn")
  end)
  load()
  watch:cancel()
  if internal.is_exiting() then
    return
  end
  local job = source.job(request.job --[[@as string]])
  activity.cancel()
  ev.sleep(0) -- deferred calls cannot be cancelled, and may start more
  activity.cancel()
  -- A failure of a run that the job has set off counts as its own.
  ev.on_job(function(record)
    status = statuses.FAILED[record.status] and record.status or status
  end)
  local own = (job:trigger():join() or {}).status
  status = status or own
  internal.jobs.wait_idle()
  ev.exit(EXIT_CODES[status] or 1)
end
