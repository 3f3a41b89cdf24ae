-- For specs of jobs on the virtual clock. Times are given as seconds after `jobs.START`.
local ev = require "evhost"
local log = require "evhost.log"
local testing = require "evhost.testing"

local jobs = { START = 1798761600 } -- 2027-01-01T00:00:00Z

local function virtual(fn, start)
  return function()
    local lines, originals = {}, { info = log.info, warn = log.warn, error = log.error }
    for level in pairs(originals) do
      log[level] = function(message)
        lines[#lines + 1] = level .. ": " .. message
      end
    end
    local passed, problem = pcall(testing.run, function()
      fn(lines)
    end, { start = start or jobs.START })
    for level, original in pairs(originals) do
      log[level] = original
    end
    assert(passed, problem)
  end
end

-- busted's `it`, for bodies that run on the virtual clock, from `start` if that is given. A body
-- gets the log, which is not printed, as a list of "level: message".
function jobs.simulator(it)
  return function(name, fn, start)
    it(name, virtual(fn, start))
  end
end

function jobs.elapsed()
  return ev.time() - jobs.START
end

function jobs.nothing() end

function jobs.sleeper(duration)
  return function()
    ev.sleep(duration)
  end
end

-- Declares a job that by default runs each minute and does nothing. Also gives its starts.
function jobs.declare(options)
  local starts, body = {}, options.run or jobs.nothing
  options.name, options.tz = options.name or "job", options.tz or "UTC"
  options.every = options.every or not (options.cron or options.at) and 60 or nil
  options.run = not options.command
      and function(run)
        starts[#starts + 1] = jobs.elapsed()
        return body(run)
      end
    or nil
  return ev.job(options), starts
end

-- A job's history, oldest first, as in "60 ok, 120 missed x3, 300 failed #2, 330 ok by hand".
function jobs.summary(job)
  local words = {}
  for _, record in ipairs(job:history()) do
    local count = record.count > 1 and " x" .. record.count or ""
    local attempt = record.attempt > 1 and " #" .. record.attempt or ""
    local text = ("%.14g %s"):format(record.due - jobs.START, record.status)
    table.insert(words, 1, text .. count .. attempt .. (record.manual and " by hand" or ""))
  end
  return table.concat(words, ", ")
end

-- Steps the wall clock, and lets what is due happen.
function jobs.step_to(seconds)
  testing.set_time(jobs.START + seconds)
  ev.sleep(0.001)
end

return jobs
