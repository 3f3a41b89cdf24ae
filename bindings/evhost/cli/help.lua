-- What --help prints, for the host and for each command.
local help = {}

local CRONTAB = [[
  --crontab PATH     in place of SCRIPT, with --dialect and the like
]]

local STATE = CRONTAB
  .. [[
  --state WHERE      the state (default: $EVHOST_STATE, or the script's host's)
  --name NAME        the namespace (default: the script's host's); SCRIPT can
                     then be left out
]]

local JSON = "  --json             one object a line\n" .. STATE

local TLS = [[
  --tls-certificate FILE, --tls-key FILE
                     serve the web page over HTTPS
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
  run SCRIPT JOB           run one job now, in this process

  status SCRIPT [JOB]      show how each job is doing
  history SCRIPT [JOB]     list the latest runs
  logs SCRIPT JOB          show or follow what runs print
  queue SCRIPT [JOB]       list what waits, and for what
  show SCRIPT --id N       show one run, with its attempts and steps
  tasks SCRIPT             show where each task of the live hosts waits
  actions SCRIPT [JOB]     list who has done what
  list                     list the services in reach
  dashboard SCRIPT         serve all this as a web page

  enqueue SCRIPT JOB [JSON]            add a run for the service
  backfill SCRIPT JOB --from T --to T  add a run for each past occurrence
  cancel SCRIPT JOB|--id N             stop runs
  retry SCRIPT --id N|JOB --failed     let failed runs go on
  send SCRIPT --id N NAME JSON         give a run the value that it waits for
  pause SCRIPT JOB|--all               start no runs
  resume SCRIPT JOB|--all              start them again
  rename SCRIPT [JOB] NEW              move history to a new name or path
  forget SCRIPT JOB                    delete a job, or its failed runs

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
  --dashboard ADDRESS
                     serve the web page from the service too
]] .. TLS .. [[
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
running. Exits 1 if the service has died, or a job has failed, is overdue or
stuck, has missed its latest run, or has no host.
RECENT is oldest first: + ok, x failed, t timeout, i interrupted, s skipped,
m missed, c cancelled, z snoozed.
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

Lists the latest records of one job or of all, newest first. A TIME is a
date-time, @UNIX_TIME, or a duration such as 2h for that long ago.
]],
  [[
  -n N|all           how many (default: 20, or 1000 with --json)
  --status STATUS    only those with this status, such as failed
  --since TIME       only those that ended then or later
  --before TIME      only those that ended earlier
  --host NAME        only those of this host
  --key KEY          only those of runs with this key
  --text TEXT        only those with this in the key, payload, result, error or
                     output
]] .. JSON,
  "  evhost history --status failed --since 2h jobs.lua\n"
)

help.logs = page(
  [[
Usage: evhost logs [OPTIONS] SCRIPT JOB
       evhost logs [OPTIONS] SCRIPT --id N

Shows what the job's latest attempts printed, with the newest at the end.
]],
  [[
  -n N|all           how many attempts (default: 10, or 1 with -f)
  --id N             all that one run has printed, and nothing else
  -f, --follow       go on as more comes: with --id, until the run ends
]] .. JSON,
  "  evhost logs -f jobs.lua backup\n"
)

help.queue = page(
  [[
Usage: evhost queue [OPTIONS] SCRIPT [JOB]

Lists the runs that have not ended, and what each waits for.
]],
  [[
  -n N|all           how many (default: 50, or 1000 with --json)
  --key KEY          only the runs with this key
]] .. JSON,
  "  evhost queue jobs.lua\n"
)

help.show = page(
  [[
Usage: evhost show [OPTIONS] SCRIPT --id N

Shows one run: its payload and result, attempts, steps, what it waits for, and
who has done what to it.
]],
  [[
  --id N             the run
]] .. JSON,
  "  evhost show jobs.lua --id 42\n"
)

help.tasks = page(
  [[
Usage: evhost tasks [OPTIONS] SCRIPT

Asks each live host for its version, memory and loop lag, and for its tasks:
where each waits, and since when. Exits 1 if none runs, or one does not answer.
]],
  JSON,
  "  evhost tasks jobs.lua\n"
)

help.actions = page(
  [[
Usage: evhost actions [OPTIONS] SCRIPT [JOB]

Lists what commands and the dashboard have changed, with who asked and when.
]],
  [[
  -n N|all           how many (default: 50)
]] .. JSON,
  "  evhost actions jobs.lua\n"
)

help.list = page(
  [[
Usage: evhost list [OPTIONS]

Lists the services that this user has run on this machine, with their states.
]],
  [[
  --state WHERE      list the namespaces of this file or database instead
                     (default: $EVHOST_STATE)
  --json             one object a line
]],
  "  evhost list --state postgres://db.example.com/ops\n"
)

help.dashboard = page(
  [[
Usage: evhost dashboard [OPTIONS] SCRIPT

Serves the web page and its API, with or without a running host, and prints a
link to it. $EVHOST_TOKEN may act, and $EVHOST_READ_TOKEN only reads; with
neither, a token is made, and the link logs in once.
]],
  [[
  --listen ADDRESS   where (default: 127.0.0.1:7420); a bare port is on loopback
]]
    .. TLS
    .. STATE,
  "  evhost dashboard jobs.lua\n"
)

help.enqueue = page(
  [[
Usage: evhost enqueue [OPTIONS] SCRIPT JOB [JSON|-]

Adds a run with that payload for the service, and prints its id. With -, it
adds a run for each line of standard input: all of them, or none.
]],
  [[
  --wait             follow the output, print the result, and exit 1 unless the
                     run ends as ok
  --after DURATION   not before this has passed
  --at TIME          not before this date-time or @UNIX_TIME
  --priority N       higher starts first (default 0)
  --key KEY          add nothing if an unfinished run has this key
  --unique-for DURATION
                     keep the key for this long after the run has ended
  --replace          give the run with that key this time and payload
  --lock NAME        runs with the same lock go one at a time
]] .. JSON,
  [[
  evhost enqueue --wait jobs.lua mail '{"to": "ann"}'
]]
)

help.backfill = page(
  [[
Usage: evhost backfill [OPTIONS] SCRIPT JOB --from TIME --to TIME

Adds a run for each occurrence of the job's schedule in that span, both ends
included, with its time as `run.due`. A TIME is a date-time in the job's zone,
@UNIX_TIME, now, or a duration such as 2d for that long ago.
]],
  [[
  --from TIME        the start of the span
  --to TIME          its end
  --dry-run          only count them
]] .. JSON,
  "  evhost backfill jobs.lua report --from 2026-12-01 --to now\n"
)

help.cancel = page(
  [[
Usage: evhost cancel [OPTIONS] SCRIPT JOB
       evhost cancel [OPTIONS] SCRIPT --id N

Ends the job's running runs as cancelled, on whichever host, with no retry.
]],
  [[
  --id N             one run, which may also be waiting
]] .. JSON,
  "  evhost cancel jobs.lua backup\n"
)

help.retry = page(
  [[
Usage: evhost retry [OPTIONS] SCRIPT --id N [--from STEP]
       evhost retry [OPTIONS] SCRIPT JOB --failed

Lets a failed or cancelled run go on, with the steps that it has saved.
]],
  [[
  --id N             the run
  --from STEP        do this step, and those after it, again
  --failed           all of the job's failed runs that the history still has
]] .. JSON,
  "  evhost retry jobs.lua --id 42\n"
)

help.send = page(
  [[
Usage: evhost send [OPTIONS] SCRIPT --id N NAME JSON

Gives a run a value for `run:receive(NAME)`. Exits 1 if the run has ended, or
that name has a value already or has timed out.
]],
  [[
  --id N             the run
]] .. JSON,
  "  evhost send jobs.lua --id 42 approved true\n"
)

help.pause = page(
  [[
Usage: evhost pause [OPTIONS] SCRIPT JOB|--all

Starts no runs of the job, in running hosts too, until it is resumed. A run in
progress goes on, and enqueued runs wait.
]],
  [[
  --all              every job
  --for DURATION     resume by itself after this long
  --reason TEXT      shown by status and the dashboard
]] .. JSON,
  "  evhost pause jobs.lua --all --for 2h --reason 'database upgrade'\n"
)

help.resume = page(
  [[
Usage: evhost resume [OPTIONS] SCRIPT JOB|--all

Schedules a paused job again. What was due during the pause is not caught up.
]],
  [[
  --all              every job
]] .. JSON,
  "  evhost resume jobs.lua backup\n"
)

help.rename = page(
  [[
Usage: evhost rename [OPTIONS] SCRIPT JOB NEW_JOB
       evhost rename [OPTIONS] SCRIPT NEW_SCRIPT|NEW_NAME

Moves a job's history, waiting runs and run.state to its new name, once no host
declares the old one. With no job, it moves the whole namespace to a script's
new path, or to a new --name; stop the hosts first.
]],
  JSON,
  "  evhost rename jobs.lua backup nightly-backup\n"
)

help.forget = page(
  [[
Usage: evhost forget [OPTIONS] SCRIPT JOB|--all

Deletes a job that no live host declares, with all that is stored of it.
]],
  [[
  --failed           delete only failed runs; hosts can go on meanwhile
  --all              the whole namespace, or with --failed those of every job
  --force            needed to delete enqueued runs that wait, or a namespace
]] .. JSON,
  "  evhost forget jobs.lua old-backup\n"
)

return help
