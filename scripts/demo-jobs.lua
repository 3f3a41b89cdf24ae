-- The jobs that `make demo` shows. To keep them going: evhost scripts/demo-jobs.lua
local ev = require "evhost"

-- Every first attempt fails, and the retry succeeds.
ev.job {
  name = "sync",
  every = "1s",
  retry = { times = 2, backoff = "100ms" },
  run = function(run)
    if run.attempt == 1 then
      return nil, "the server is busy"
    end
    run:log "in step"
  end,
}

-- It takes longer than its period, so the runs in between are skipped.
ev.job { name = "report", every = "1s", command = "echo counting; sleep 2.5; echo 42 orders" }

ev.job { name = "nightly", cron = "30 2 * * *", tz = "Europe/Berlin", command = { "date" } }
