-- evhost queue: the runs that have not ended, and what each waits for.
local output = require "evhost.cli.output"
local show = require "evhost.cli.show"
local state = require "evhost.cli.state"

local DEFAULT_ROWS, DEFAULT_OBJECTS = 50, 1000

local FIELDS =
  "id job status source due ready since started attempt priority key lock host waits_for"

local COLUMNS = {
  { title = "JOB" },
  { title = "ID" },
  { title = "STATUS", paint = show.paint_status },
  { title = "SINCE" },
  { title = "READY" },
  { title = "KEY" },
  { title = "WAITS FOR" },
}

---@param result table
local function print_for_people(result)
  local rows = {}
  for i, run in ipairs(result.runs) do
    -- stylua: ignore
    rows[i] = {
      run.job, tostring(run.id), run.status, show.time(run.since), show.time(run.ready),
      run.key or "-", run.waits_for or ("nothing: it runs on %s"):format(run.host),
    }
  end
  if rows[1] then
    output.table(COLUMNS, rows)
  end
  for _, rest in ipairs(result.inbox) do
    local rows_left = output.plural(rest.count, "row")
    local text = ("evhost_inbox has %s for job '%s', for a host to take"):format(
      rows_left,
      rest.job
    )
    output.line(output.safe(rest.problem or text))
  end
end

---@param request evhost.cli.Request
return function(request)
  local limit = request.count or request.json and DEFAULT_OBJECTS or DEFAULT_ROWS
  local result = state.ask("queue", { job = request.job, key = request.key, limit = limit })
  if request.json then
    for _, run in ipairs(result.runs) do
      output.json(show.fields(run, FIELDS))
    end
    for _, rest in ipairs(result.inbox) do
      output.json { job = rest.job, status = "inbox", count = rest.count, known = rest.known }
    end
  else
    print_for_people(result)
  end
  local cut = ("these are %d of %d runs; -n N or -n all shows more"):format(limit, result.total)
  local is_empty = not (result.runs[1] or result.inbox[1] or request.json)
  state.finish(
    result.total > limit and not request.key and cut or is_empty and "nothing waits" or nil
  )
end
