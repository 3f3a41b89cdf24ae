-- Reads the rows of format 1, in which all of a job was packed into one value.
local errors = require "evhost.storage.errors"
local statuses = require "evhost.storage.statuses"

local format_1 = {}

---@class evhost.storage.OldHost
---@field id integer
---@field namespace integer
---@field pid integer
---@field machine string
---@field started integer
---@field awake_since? integer
---@field expires integer

---An occurrence that had not ended, or whose hooks had not been called.
---@class evhost.storage.OldEntry
---@field phase "running"|"waiting"|"queued"|"untold"
---@field host integer
---@field ticket integer 0 unless it is a manual run
---@field due integer
---@field attempt integer
---@field since integer
---@field ready integer waiting: the time of the next attempt; untold: its record's number
---@field mark string
---@field output string

---@class evhost.storage.OldJob
---@field offset integer
---@field host integer
---@field declared integer when that host started
---@field cursor integer
---@field paused integer
---@field last integer
---@field last_run integer
---@field entries integer
---@field schedule string
---@field zone string
---@field previous string
---@field recent string
---@field state string
---@field memo string 8-byte integers: services that had booted, or occurrences ahead of the clock
---@field open evhost.storage.OldEntry[]

format_1.TABLES = { "namespaces", "hosts", "jobs", "runs", "values" }

---A record's key is its number, and then so many bits of its job's id.
format_1.JOB_BITS = 24

-- stylua: ignore
local JOB = {
  integers = { "offset", "host", "declared", "cursor", "paused", "first", "last", "updated",
    "last_run", "serial", "entries" },
  strings = { "schedule", "zone", "previous", "recent", "state", "memo" },
}
local ENTRY = {
  integers = { "serial", "host", "ticket", "due", "attempt", "since", "ready" },
  strings = { "phase", "mark", "output" },
}
local PHASES = { running = true, waiting = true, queued = true, untold = true }

---Zigzag, and then seven bits a byte, lowest first.
---@param data string
---@param at integer
---@return integer value
---@return integer next
local function read_integer(data, at)
  local bits = 0
  for shift = 0, 63, 7 do
    local byte = data:byte(at) or error()
    bits, at = bits | (byte & 0x7f) << shift, at + 1
    if byte < 0x80 then
      return bits >> 1 ~ -(bits & 1), at
    end
  end
  error()
end

---@param data string
---@param at integer
---@param layout { integers: string[], strings: string[] }
---@return table fields
---@return integer next
local function read_fields(data, at, layout)
  local fields = {}
  for _, name in ipairs(layout.integers) do
    fields[name], at = read_integer(data, at)
  end
  for _, name in ipairs(layout.strings) do
    local size
    size, at = read_integer(data, at)
    fields[name], at = data:sub(at, at + size - 1), at + size
    assert(#fields[name] == size)
  end
  return fields, at
end

---@param data string
---@return evhost.storage.OldJob
local function read_job(data)
  local job, at = read_fields(data, 1, JOB)
  job.open = {}
  for i = 1, job.entries do
    job.open[i], at = read_fields(data, at, ENTRY)
    assert(PHASES[job.open[i].phase])
  end
  assert(#job.memo % 8 == 0 and not job.recent:find "[^oftism]")
  assert(job.previous == "" or statuses.KINDS[job.previous])
  assert(utf8.len(job.schedule) and utf8.len(job.zone) and utf8.len(job.state))
  assert(job.schedule:find "^every [1-9]%d*$" or not job.schedule:find "^every")
  assert(job.schedule:find "^at %-?%d+$" or not job.schedule:find "^at")
  return job
end

---@param name string
---@param data string
---@return evhost.storage.OldJob
function format_1.decode(name, data)
  local is_whole, job = pcall(read_job, data)
  return is_whole and job or errors.raise("refused", "what it holds of job '%s' is malformed", name)
end

local RECORD_INTEGERS = { "due", "count", "attempt", "manual", "finished" }

---@param name string the job's
---@param record table
function format_1.check_record(name, record)
  local is_whole = statuses.KINDS[record.status]
  for _, column in ipairs(RECORD_INTEGERS) do
    is_whole = is_whole and math.type(record[column]) == "integer"
  end
  if not is_whole then
    errors.raise("refused", "a record of job '%s' is malformed (key %d)", name, record.key)
  end
end

---@param db evhost.storage.Database
---@param prefix string of the tables' names
---@return evhost.storage.OldHost[]
function format_1.hosts(db, prefix)
  local columns = "id, namespace, pid, machine, started, awake_since, expires"
  return db:execute(("SELECT %s FROM %shosts"):format(columns, prefix))
end

---All the rows of a table, a page at a time, in the order of its key.
---@param db evhost.storage.Database
---@param name string
---@param key string
---@param columns string
---@param condition string
---@return fun(): table[]?
function format_1.pages(db, name, key, columns, condition)
  local query = "SELECT %s, %s FROM %s WHERE %s AND %s > :upto ORDER BY %s LIMIT 500"
  local upto = math.mininteger
  query = query:format(key, columns, name, condition, key, key)
  return function()
    local page = db:fetch(query, { { upto = upto } })
    upto = page[1] and page[#page][key]
    return page[1] and page
  end
end

return format_1
