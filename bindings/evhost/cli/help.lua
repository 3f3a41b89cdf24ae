-- What --help prints, for the host and for each command.
local help = {}

local CRONTAB = [[
  --crontab PATH     in place of SCRIPT, with --dialect and the like
]]

local STATE = CRONTAB
  .. [[
  --state WHERE      as the host was given it (default: $EVHOST_STATE)
  --name NAME        as the host was given it
]]

---@param description string
---@param options string
---@param examples string
---@return string
local function page(description, options, examples)
  return ("%s\nOptions:\n%s\nExample:\n%s"):format(description, options, examples)
end

help.evhost = [[
Usage: evhost [OPTIONS] SCRIPT [ARG...]   run the script, then the loop
       evhost [OPTIONS] -e CODE           the same for a line of Lua
       evhost [OPTIONS] - [ARG...]        the same for standard input
       evhost [OPTIONS] --crontab PATH    run a crontab's entries as jobs
       evhost COMMAND [OPTIONS] ...

Commands, each with its own --help:
  check SCRIPT             report every bad job
  next EXPRESSION|SCRIPT   show the coming times
  run SCRIPT JOB           run one job now
  status SCRIPT [JOB]      show how each job is doing
  history SCRIPT [JOB]     list the latest runs
  logs SCRIPT JOB          show what the latest runs printed
  pause SCRIPT JOB         stop scheduling a job
  resume SCRIPT JOB        schedule it again

Options, which go before SCRIPT:
  --state WHERE      a file, postgres://... or memory (default: $EVHOST_STATE,
                     or a file under $XDG_STATE_HOME/evhost)
  --name NAME        the namespace of the jobs (default: the script's path)
  --host NAME        this host's name in records and in a job's `hosts`
                     (default: the machine's)
  --workers N        a supervisor and N workers; SIGHUP reloads the script
  --watch            reload when the script or a crontab changes
  --grace DURATION   how long running jobs get at shutdown (default 20s)
  --log text|json    the format of the log on standard error
  --version, --help

Options for crontabs:
  --crontab PATH     a file, a folder or -; it may be repeated
  --dialect DIALECT  user (default), system, busybox or supercronic
  --overlap RULE     wait (default), skip, queue, allow or replace
  --catch-up RULE    none (default), last or all

Examples:
  evhost jobs.lua
  evhost status jobs.lua
  crontab -l | evhost check --crontab -
  evhost -e 'require("evhost").after("1s", print, "hello")'
]]

help.check = page(
  [[
Usage: evhost check SCRIPT [-- ARG...]

Runs the script's top level and reports every bad job. It touches no state and
starts nothing. Exits 1 if anything is wrong. For a crontab it also lists the
name that each entry without a "# name:" comment gets.
]],
  CRONTAB,
  "  evhost check --crontab my.crontab\n"
)

help.next = page(
  [[
Usage: evhost next [OPTIONS] EXPRESSION
       evhost next [OPTIONS] SCRIPT [JOB] [-- ARG...]

Prints the coming times of a cron expression, or of a script's jobs, in order.
]],
  [[
  -n N               how many (default: 5, or for a whole script one of each job)
  --tz ZONE          the zone of the expression, of --from and of what is printed
  --from TIME        start after this date-time or @UNIX_TIME (default: now)
  --json             one object a line
]] .. CRONTAB,
  "  evhost next -n 3 --tz Europe/Berlin '30 2 * * *'\n"
)

help.run = page(
  [[
Usage: evhost run [OPTIONS] SCRIPT JOB [-- ARG...]

Runs one job now, with its retries and hooks, and records it as a manual run.
Exits 0 if it succeeded, 75 if it was skipped for overlap, and otherwise 1.
]],
  [[
  --grace DURATION   how long the job gets after Ctrl-C (default 1s)
  --log text|json    the format of the log on standard error
]] .. STATE,
  "  evhost run jobs.lua backup\n"
)

help.status = page(
  [[
Usage: evhost status [OPTIONS] SCRIPT [JOB]

Shows each job's schedule, next run and last result, and whether a host is
running. Exits 1 if a job's last run failed, or it is overdue or stuck.
RECENT is oldest first: + ok, x failed, t timeout, i interrupted, s skipped,
m missed.
]],
  [[
  --json             one object a line
  --prometheus       gauges for a textfile collector; failed jobs still exit 0
]] .. STATE,
  "  evhost status jobs.lua\n"
)

help.history = page(
  [[
Usage: evhost history [OPTIONS] SCRIPT [JOB]

Lists the latest records of one job or of all, newest first.
]],
  [[
  -n N|all           how many (default: 20, or 1000 with --json)
  --json             one object a line
]] .. STATE,
  "  evhost history -n 5 jobs.lua backup\n"
)

help.logs = page(
  [[
Usage: evhost logs [OPTIONS] SCRIPT JOB

Shows what the job's latest attempts printed, with the newest at the end.
]],
  [[
  -n N|all           how many attempts (default: 10)
  --json             one object a line
]] .. STATE,
  "  evhost logs -n 1 jobs.lua backup\n"
)

help.pause = page(
  [[
Usage: evhost pause [OPTIONS] SCRIPT JOB

Stops scheduling the job, in running hosts too, until it is resumed. A run in
progress goes on.
]],
  STATE,
  "  evhost pause jobs.lua backup\n"
)

help.resume = page(
  [[
Usage: evhost resume [OPTIONS] SCRIPT JOB

Schedules a paused job again. What was due during the pause is not caught up.
]],
  STATE,
  "  evhost resume jobs.lua backup\n"
)

return help
