-- evhost backfill: a run for each occurrence in a span of time.
local output = require "evhost.cli.output"
local show = require "evhost.cli.show"
local state = require "evhost.cli.state"

---@param request evhost.cli.Request
return function(request)
  local wanted = { job = request.job, from = request.from, to = request.to }
  wanted.dry_run = request.dry_run
  local result = state.ask("backfill", wanted)
  local added = result.added or 0
  if request.json then
    local object = show.fields(result, "count first last")
    object.job, object.added = request.job, added
    object.ids = require("evhost.json").array(result.ids)
    output.json(object)
  elseif result.count == 0 then
    output.line "the job has no occurrence in that span"
  else
    local waiting = not request.dry_run and result.count - added or 0
    output.line(
      ("%s %s, due from %s to %s%s"):format(
        request.dry_run and "would add" or "added",
        output.plural(result.count - waiting, "run"),
        show.time(result.first),
        show.time(result.last),
        waiting > 0 and ("; %d had been added already"):format(waiting) or ""
      )
    )
  end
  state.finish(added > 0 and state.note_no_host() or nil)
end
