-- For specs of enqueued work and steps on the virtual clock.
local ev = require "evhost"
local jobs = require "spec.support.jobs"

local durable = {}

-- Declares a job with no schedule. Also gives its passes, each as "payload@seconds".
function durable.declare(options)
  local passes, body = {}, options.run or jobs.nothing
  options.name, options.tz = options.name or "job", "UTC"
  function options.run(run)
    passes[#passes + 1] = ("%s@%.14g"):format(run.payload, jobs.elapsed())
    return body(run)
  end
  return ev.job(options), passes
end

-- Enqueues one run of a new job, and gives its final record.
function durable.perform(fn, options)
  options = options or {}
  options.run = fn
  local job <close> = durable.declare(options)
  return job:wait((job:enqueue()))
end

-- A run's steps, as in "a ok, b waiting".
function durable.steps(job, id)
  local words = {}
  for i, step in ipairs(job:get(id).steps) do
    words[i] = step.name .. " " .. step.status
  end
  return table.concat(words, ", ")
end

-- Counts calls by name. `counted(name, result)` is a step's function.
function durable.counter()
  local counts = {}
  return counts, function(name, ...)
    counts[name] = (counts[name] or 0) + 1
    return ...
  end
end

-- Asserts that `fn`, which is one line long, raises this text at that line.
function durable.refuses(text, fn)
  local info = debug.getinfo(fn, "S")
  local place = ("%s:%d: "):format(info.short_src, info.linedefined + 1)
  local has_passed, problem = pcall(fn)
  assert(not has_passed, "expected an error: " .. text)
  assert(problem:sub(1, #place) == place, ("not raised at %s%s"):format(place, problem))
  assert(problem:find(text, 1, true), ("no %q in: %s"):format(text, problem))
end

return durable
