-- evhost history: the latest records, newest first.
local output = require "evhost.cli.output"
local show = require "evhost.cli.show"
local state = require "evhost.cli.state"

local DEFAULT_ROWS, DEFAULT_OBJECTS = 20, 1000

local COLUMNS = {
  { title = "JOB" },
  { title = "ID" },
  { title = "DUE" },
  { title = "ATTEMPT" },
  { title = "STATUS", paint = show.paint_status },
  { title = "STARTED" },
  { title = "TOOK" },
  { title = "HOST" },
  { title = "DETAIL" },
}

---@param record evhost.JobRecord
---@return string?
local function detail(record)
  local parts = { record.manual and "by hand" or nil }
  if record.count > 1 then
    table.insert(parts, ("%d runs, to %s"):format(record.count, show.time(record.last_due)))
  end
  parts[#parts + 1] = record.error and show.gist(record.error)
  return parts[1] and table.concat(parts, ": ")
end

---@param record evhost.JobRecord
---@return string[]
local function row_of(record)
  return {
    record.job,
    tostring(record.id or "-"),
    show.time(record.due),
    record.attempt > 0 and tostring(record.attempt) or "-",
    record.status,
    show.time(record.started),
    show.took(record),
    record.host or "-",
    detail(record),
  }
end

---@param request evhost.cli.Request
return function(request)
  local count = request.count or request.json and DEFAULT_OBJECTS or DEFAULT_ROWS
  -- stylua: ignore
  local filter = {
    status = request.status, since = request.since, before = request.before, key = request.key,
    text = request.text, host = require("evhost.internal").settings.host,
  }
  local none = next(filter) and "no record matches" or "nothing has run yet"
  filter.job = request.job
  -- One more than the default shows whether that leaves any out.
  local next_record, shown = state.records(filter, request.count or count + 1), 0
  local function take()
    local record = shown < count and next_record() or nil
    shown = shown + (record and 1 or 0)
    return record
  end
  if request.json then
    for record in take do
      output.json(show.object(record))
    end
  else
    output.stream_table(COLUMNS, function()
      local record = take()
      return record and row_of(record)
    end)
  end
  local cut = ("these are the latest %d records; -n N or -n all shows more"):format(count)
  local is_cut = not request.count and next_record()
  output.finish(is_cut and cut or shown == 0 and not request.json and none or nil)
end
