-- evhost enqueue: adds runs for the service, and perhaps waits for them.
local exit = require "evhost.cli.exit"
local follow = require "evhost.cli.follow"
local json = require "evhost.json"
local output = require "evhost.cli.output"
local progress = require "evhost.cli.progress"
local show = require "evhost.cli.show"
local details = require "evhost.cli.run_details"
local state = require "evhost.cli.state"

---@return string[] payloads a line each; blank lines count for nothing
local function read_payloads()
  local payloads, number, meter = {}, 0, progress.new "lines read"
  output.begin()
  for line in io.stdin:lines() do
    number = number + 1
    local text = (number == 1 and line:gsub("^\xef\xbb\xbf", "") or line):match "^%s*(.*%S)"
    local is_json, problem = pcall(json.decode, text or "null")
    if not is_json then
      meter.clear()
      exit.usage(
        ("line %d is not JSON (%s); nothing was enqueued"):format(number, problem),
        "enqueue"
      )
    end
    payloads[#payloads + 1] = text
    meter.update(number)
  end
  meter.clear()
  return payloads
end

---@param id integer
---@param request evhost.cli.Request
local function wait_for(id, request)
  local parts = {}
  follow.run({ id = id, attempt = 1 }, true, function(text)
    if request.json then
      parts[#parts + 1] = text
    else
      follow.print_lines("", text)
    end
  end)
  local run = state.ask("run", { id = id })
  if request.json then
    local object = details.object(run)
    object.output = table.concat(parts)
    output.json(object)
  elseif run.result then
    follow.print_lines("", run.result)
  end
  if run.status ~= "ok" then
    output.exit_code = 1
    output.flush()
    exit.complain(("run %d ended as %s: %s"):format(id, run.status, show.gist(run.error)))
  end
end

---@param request evhost.cli.Request
return function(request)
  local given = request.operands[1]
  -- stylua: ignore
  local added = state.ask("enqueue", {
    job = request.job, payloads = given == "-" and read_payloads() or nil,
    payload = given ~= "-" and given or nil, after = request.after, at = request.at,
    priority = request.priority, key = request.key, unique_for = request.unique_for,
    replace = request.replace, lock = request.lock, awaited = request.wait,
  })
  for _, id in ipairs(added.ids) do
    if not request.json then
      output.line(tostring(id))
    elseif not request.wait then
      output.json { job = request.job, id = id, is_new = added.is_new }
    end
  end
  local verb = request.replace and "had that key, and was updated" or "has that key already"
  local note = not added.id and "there was no payload on standard input"
    or not added.is_new and ("run %d %s"):format(added.id, verb)
    or state.note_no_host()
  output.flush()
  if note then
    exit.complain(note)
  end
  for _, id in ipairs(request.wait and added.ids or {}) do
    wait_for(id, request)
  end
  state.finish()
end
