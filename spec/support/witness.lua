-- Jobs that write down what they do, and a check of the history against that.
local shell = require "spec.support.shell"

local witness = {}

-- Script code. `witnessed(fn)` is a `run` that notes its start and its return, in one write each.
witness.HELPERS = ([[
  local notes = assert(io.open("notes", "a"))
  notes:setvbuf("line")
  local function witnessed(fn)
    return function(run)
      local attempt = ("%s %.3f %d\n"):format(run.name, run.due, run.attempt)
      notes:write("began " .. attempt)
      run.state.oks = (run.state.oks or 0) + 1
      fn(run)
      run:log(run.state.oks)
      notes:write("returned " .. attempt)
    end
  end
]]):gsub("\n +", " "):gsub("\n", " ")

local function read_notes(state)
  local notes = { began = {}, returned = {} }
  for what, attempt in shell.read(state.folder .. "/notes"):gmatch("(%a+) ([^\n]+)\n") do
    assert(not notes[what][attempt], "started twice: " .. attempt)
    notes[what][attempt] = true
  end
  return notes
end

-- `jobs` has each job's period by name. Gives the number of attempts with each status.
function witness.check(state, jobs)
  local notes, counts = read_notes(state), { ok = 0, failed = 0, interrupted = 0 }
  for name, period in pairs(jobs) do
    local attempts, oks = state:audit(name, period), {}
    for key, record in pairs(attempts) do
      local attempt, status = name .. " " .. key, record.status
      assert(counts[status], status .. ": " .. attempt)
      assert(status == "interrupted" or notes.began[attempt], "never started: " .. attempt)
      assert(status ~= "ok" or notes.returned[attempt], "never returned: " .. attempt)
      local previous = attempts[("%.3f %d"):format(record.due, record.attempt - 1)]
      assert(record.attempt == 1 or previous.status ~= "ok", "retried after an ok: " .. attempt)
      counts[status], notes.began[attempt] = counts[status] + 1, nil
      oks[#oks + 1] = status == "ok" and record or nil
    end
    table.sort(oks, function(a, b)
      return a.due < b.due
    end)
    for i, record in ipairs(oks) do
      assert(tonumber(record.output) == i, "run.state is out of step with the oks of " .. name)
    end
  end
  assert(not next(notes.began), "started with no record: " .. tostring(next(notes.began)))
  return counts
end

return witness
