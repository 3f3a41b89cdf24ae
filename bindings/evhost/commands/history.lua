-- evhost history: the latest records, newest first.
local output = require "evhost.commands.output"
local show = require "evhost.commands.show"
local state = require "evhost.commands.state"

local DEFAULT_ROWS, DEFAULT_OBJECTS = 20, 1000

local COLUMNS = {
  { title = "JOB" },
  { title = "DUE" },
  { title = "ATTEMPT" },
  { title = "STATUS", paint = show.paint_status },
  { title = "STARTED" },
  { title = "TOOK" },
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
    show.time(record.due),
    record.attempt > 0 and tostring(record.attempt) or "-",
    record.status,
    show.time(record.started),
    show.took(record),
    detail(record),
  }
end

---@param request evhost.commands.Request
return function(request)
  local count = request.count or request.json and DEFAULT_OBJECTS or DEFAULT_ROWS
  -- One more than the default shows whether that leaves any out.
  local records = state.expect(state.open():history(request.job, request.count or count + 1))
  local is_cut = #records > count and table.remove(records)
  if request.json then
    for _, record in ipairs(records) do
      output.json(show.object(record))
    end
  elseif records[1] then
    for i, record in ipairs(records) do
      records[i] = row_of(record)
    end
    output.table(COLUMNS, records)
  end
  local cut = ("these are the latest %d records; -n N or -n all shows more"):format(count)
  output.finish(is_cut and cut or not (records[1] or request.json) and "nothing has run yet" or nil)
end
