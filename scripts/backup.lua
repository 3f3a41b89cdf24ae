-- A nightly backup with retries, retention, and a webhook that is told of a failure.
--
--   export BACKUP_FROM=/srv/shop BACKUP_TO=/var/backups/shop
--   export BACKUP_WEBHOOK=https://example.org/hook
--   evhost run backup.lua backup    # try it now
--   evhost backup.lua               # every night
local ev = require "evhost"

local FROM = os.getenv "BACKUP_FROM" or "/srv/shop"
local TO = os.getenv "BACKUP_TO" or "/var/backups/shop"
local WEBHOOK = os.getenv "BACKUP_WEBHOOK"
local KEEP = 7

local function remove_old_archives(run)
  local pattern = "backup-????-??-??.tar.gz"
  local listing = ev.exec { "find", TO .. "/", "-maxdepth", "1", "-name", pattern, "-print0" }
  local archives = {}
  for path in listing.stdout:gmatch "[^\0]+" do
    table.insert(archives, path)
  end
  table.sort(archives)
  for i = 1, #archives - KEEP do
    assert(os.remove(archives[i]))
    run:log("removed", archives[i])
  end
end

local function back_up(run)
  local archive = ("%s/backup-%s.tar.gz"):format(TO, run:date "%Y-%m-%d")
  local partial = TO .. "/backup.partial"
  ev.exec { "mkdir", "-p", "-m", "700", TO }
  -- A pipeline fails if any stage does. For a database, make the first { "pg_dump", "shop" }.
  ev.exec { { "tar", "-cf", "-", "-C", FROM, "." }, { "gzip" }, stdout = { file = partial } }
  -- Only a whole archive, safely on disk, gets its name and pushes out an old one.
  ev.exec { "sync", partial }
  ev.exec { "mv", partial, archive }
  run:log("wrote", archive)
  remove_old_archives(run)
end

local function alert(run)
  local text = ("%s of %s: %s"):format(run.name, run:date(), run.error)
  local message = { text = text, status = run.status, attempts = run.attempt }
  -- A command's error can hold any bytes, and JSON cannot.
  local body = require("evhost.json").encode(message, { invalid_utf8 = "replace" })
  local headers = { ["Content-Type"] = "application/json" }
  assert(require("evhost.http").request { url = assert(WEBHOOK), headers = headers, body = body })
end

ev.job {
  name = "backup",
  cron = "30 2 * * *",
  tz = "Europe/Berlin",
  timeout = "20m",
  retry = { times = 3, backoff = os.getenv "BACKUP_BACKOFF" or "1m" },
  run = back_up,
  on_failure = WEBHOOK and alert,
}

ev.run() -- for plain lua5.4; the evhost command does it anyway
