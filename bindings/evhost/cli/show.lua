-- How the commands put times, durations and records into words.
local output = require "evhost.cli.output"
local words = require "evhost.storage.words"

local show = {}

---The end of the year 9999, after which no time can be written.
show.END_OF_TIME = 253402300799

local COLOURS = {
  ok = "green",
  running = "cyan",
  failed = "red",
  timeout = "red",
  interrupted = "red",
  skipped = "yellow",
  missed = "yellow",
  cancelled = "yellow",
  snoozed = "cyan",
  suspended = "cyan",
}

show.time, show.period, show.gist = words.time, words.period, words.gist
show.schedule = words.schedule

---How long an attempt took, roughly.
---@param record? { started: number?, finished: number? }
---@return string
function show.took(record)
  local seconds = words.seconds_taken(record)
  if not seconds then
    return "-"
  elseif seconds < 1 then
    return ("%.0fms"):format(seconds * 1000)
  end
  return seconds < 60 and ("%.1fs"):format(seconds) or show.period(seconds // 1)
end

---@param status string
---@param text? string to show in its place
---@return string
function show.paint_status(status, text)
  return output.paint(text or status, COLOURS[status])
end

---One of evhost.control's results for JSON, with its own JSON decoded.
---@param result table
---@param fields string those to print; an absent one is null
---@return table
function show.fields(result, fields)
  local json, object = require "evhost.json", {}
  for name in fields:gmatch "%S+" do
    local value = result[name]
    if value and (name == "payload" or name == "result" or name == "value") then
      value = result.is_cut and value or json.decode(value) -- one that was cut stays text
    end
    object[name] = value == nil and json.null or value
  end
  return object
end

---The same for a list.
---@param results table[]
---@param fields string
---@return table[]
function show.list(results, fields)
  local objects = require("evhost.json").array {}
  for i, result in ipairs(results) do
    objects[i] = show.fields(result, fields)
  end
  return objects
end

---A record for JSON, where each field is always there.
---@param record evhost.JobRecord
---@return table
function show.object(record)
  local null = require("evhost.json").null
  return {
    job = record.job,
    id = record.id or null,
    host = record.host or null,
    key = record.key or null,
    payload = record.payload == nil and null or record.payload,
    result = record.result == nil and null or record.result,
    status = record.status,
    due = record.due,
    last_due = record.last_due or null,
    count = record.count,
    attempt = record.attempt,
    manual = record.manual,
    started = record.started or null,
    finished = record.finished or null,
    error = record.error or null,
  }
end

return show
