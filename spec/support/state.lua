-- A state of either kind, hosts that run on it, and a view of what it holds.
local host = require "spec.support.host"
local postgres = require "spec.support.postgres"
local shell = require "spec.support.shell"
local store = require "evhost.storage"

local states = {}

local State = {}
State.__index = State

local namespaces = 0

-- A new namespace at a path or URL. Its hosts run in `folder`, and are killed when it is closed.
function states.at(place, name)
  namespaces = namespaces + 1
  local self = { place = place, name = name or "spec" .. namespaces, hosts = {} }
  self.folder = shell.folder()
  return setmetatable(self, State)
end

function states.sqlite()
  return states.at(shell.folder() .. "/state.db")
end

function states.postgres()
  return states.at(postgres.shared().url)
end

-- Scripts have these. `ready` returns once the state knows all the jobs declared so far.
-- A host that ought to have ended fails its spec, and does not hang it.
local HELPERS = ([[
  local function ready() require("evhost.jobs").wait_ready() end
  local function nothing() end
  if ev.mode == "script" then ev.after(120, os.exit, 99):unref() end
  local function await_file(path) while not os.remove(path) do ev.sleep(0.005) end end
]]):gsub("\n", " ")

-- Options are those of host.start.
function State:start(code, options)
  options = options or {}
  options.flags = { "--state", self.place, "--name", self.name, table.unpack(options.flags or {}) }
  options.cwd = self.folder
  table.insert(self.hosts, host.start(HELPERS .. code, options))
  return self.hosts[#self.hosts]
end

-- Runs the code, shuts down, and gives the standard output.
function State:output(code, options)
  local result = self:start(code .. "\nev.exit(0)", options):wait()
  assert(result.code == 0, ("exit status %d\n%s"):format(result.code, result.stderr))
  return result.stdout, result.stderr
end

-- Ends a script's `await_file`.
function State:touch(name)
  shell.write(self.folder .. "/" .. name, "")
end

function State:open()
  return store.open(assert(store.locate { state = self.place, name = self.name }))
end

-- Calls a method of evhost.store's State.
function State:ask(method, ...)
  local opened <close> = assert(self:open())
  local result, problem = opened[method](opened, ...)
  assert(result ~= nil, problem)
  return result
end

-- Oldest first.
function State:history(job)
  local newest_first, records = self:ask("history", job, math.maxinteger), {}
  for i = #newest_first, 1, -1 do
    records[#records + 1] = newest_first[i]
  end
  return records
end

-- As in "failed, ok #2", oldest first.
function State:summary(job)
  local words = {}
  for i, record in ipairs(self:history(job)) do
    words[i] = record.status .. (record.attempt > 1 and " #" .. record.attempt or "")
  end
  return table.concat(words, ", ")
end

-- Waits until the job's summary matches.
function State:await(job, pattern)
  local last
  local found, problem = pcall(shell.eventually, function()
    last = select(2, pcall(self.summary, self, job))
    return last:find(pattern)
  end, pattern)
  assert(found, ("%s, in: %s"):format(problem, last))
end

-- Asserts that the records of a job with this period cover a stretch of its occurrences once each.
-- Returns the records of attempts, by "due attempt".
function State:audit(job, period)
  local covered, attempts, first, last = {}, {}, math.huge, 0
  for _, record in ipairs(self:history(job)) do
    local from = math.floor(record.due / period + 0.5)
    local what = ("job %s, due %.3f, attempt %d"):format(job, record.due, record.attempt)
    for tick = from, record.attempt <= 1 and from + record.count - 1 or 0 do
      assert(not covered[tick], "two records: " .. what)
      covered[tick], first, last = true, math.min(first, tick), math.max(last, tick)
    end
    if record.attempt > 0 then
      local key = ("%.3f %d"):format(record.due, record.attempt)
      assert(not attempts[key], "two records: " .. what)
      attempts[key] = record
    end
  end
  assert(last > 0, "no records of job " .. job)
  for tick = first, last do
    assert(covered[tick], ("no record: job %s, due %.3f"):format(job, tick * period))
  end
  return attempts
end

function State:__close()
  for _, child in ipairs(self.hosts) do
    local _ <close> = child
  end
end

return states
