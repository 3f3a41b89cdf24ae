-- Each night: dump, compress, and then upload to several mirrors at once and verify each copy.
-- After a failure it goes on from the step that failed, and leaves the good mirrors alone.
--
--   export CHAIN_FROM=/srv/shop CHAIN_WORK=/var/tmp/chain CHAIN_MIRRORS=/mnt/a:/mnt/b
--   evhost run nightly-chain.lua nightly    # try it now
--   evhost nightly-chain.lua                # every night
--   evhost retry nightly-chain.lua --id 7   # once the mirror that failed run 7 is back
--
-- The steps share files, so give hosts on several machines a shared CHAIN_WORK, or set `hosts`.
local ev = require "evhost"
local fs = require "evhost.fs"

local FROM = os.getenv "CHAIN_FROM" or "/srv/shop"
local WORK = os.getenv "CHAIN_WORK" or "/var/lib/chain"
local MIRRORS = os.getenv "CHAIN_MIRRORS" or "/mnt/a:/mnt/b"
local RETRY = { times = 2, backoff = os.getenv "CHAIN_BACKOFF" or "1m" }

local function checksum(path)
  return ev.exec({ "sha256sum", stdin = { file = path } }).stdout:match "%x+"
end

local upload = ev.job {
  name = "upload",
  concurrency = 2,
  timeout = "1h",
  retry = RETRY,
  run = function(run)
    local task = run.payload
    local partial = task.to .. ".partial"
    ev.exec { "cp", "--", task.from, partial }
    ev.exec { "sync", "--", partial }
    assert(checksum(partial) == task.checksum, "the copy differs")
    assert(fs.rename(partial, task.to))
  end,
}

-- Each step writes its file afresh, so one that a crash has cut short is safe to repeat.
local function dump(path)
  ev.exec { "mkdir", "-p", "-m", "700", WORK }
  ev.exec { "tar", "-cf", path, "-C", FROM, "." } -- or pg_dump
  ev.exec { "sync", "--", path }
end

local function compress(from, to)
  ev.exec { "gzip", stdin = { file = from }, stdout = { file = to } }
  ev.exec { "sync", "--", to }
  return checksum(to)
end

ev.job {
  name = "nightly",
  cron = "0 3 * * *",
  timeout = "2h",
  retry = RETRY,
  run = function(run)
    local plain = ("%s/%d.tar"):format(WORK, run.id)
    local packed, failures = plain .. ".gz", {}
    run:step("dump", dump, plain)
    local sum = run:step("compress", compress, plain, packed)
    ev.group(function(group)
      for mirror in MIRRORS:gmatch "[^:]+" do
        local task = { from = packed, to = mirror .. run:date "/shop-%F.tar.gz", checksum = sum }
        group:spawn(function()
          local has_worked, problem = pcall(run.call, run, "upload " .. mirror, upload, task)
          failures[#failures + 1] = not has_worked and ("%s: %s"):format(mirror, problem) or nil
        end)
      end
    end)
    if failures[1] then
      run:fail(table.concat(failures, "; ")) -- the uploads have used their own retries
    end
    run:step("tidy", function()
      ev.exec { "rm", "-f", "--", plain, packed }
    end)
  end,
}

ev.run() -- for plain lua5.4; the evhost command does it anyway
