-- evhost logs: what a job's latest attempts printed, oldest first.
local output = require "evhost.cli.output"
local show = require "evhost.cli.show"
local state = require "evhost.cli.state"

local DEFAULT_COUNT = 10

---@param name string
---@param count integer
---@return evhost.JobRecord[] newest first
local function latest_attempts(name, count)
  local attempts = {}
  for record in state.records({ job = name }, math.maxinteger, true) do
    if #attempts == count then
      break
    end
    attempts[#attempts + 1] = record.started and record or nil
  end
  return attempts
end

---Only a heading starts at the margin, so that no output can pass for one.
---@param prefix string
---@param text? string
local function print_indented(prefix, text)
  for line in (text or ""):gsub("[^\n]$", "%0\n"):gmatch "([^\n]*)\n" do
    output.line(prefix .. output.safe((line:gsub("\r$", ""))))
  end
end

---@param record evhost.JobRecord
local function print_attempt(record)
  local title = ("%s, attempt %d%s:"):format(
    show.time(record.started),
    record.attempt,
    record.manual and ", by hand" or ""
  )
  local took = record.finished and " in " .. show.took(record) or ""
  local status = show.paint_status(output.safe(record.status))
  output.line(output.paint(title, "bold") .. " " .. status .. took)
  print_indented("  ", record.output)
  print_indented(output.paint("! ", "red"), record.error)
end

---@param request evhost.cli.Request
return function(request)
  local attempts = latest_attempts(request.job --[[@as string]], request.count or DEFAULT_COUNT)
  for i = #attempts, 1, -1 do
    if request.json then
      local object = show.object(attempts[i])
      object.output = attempts[i].output or ""
      output.json(object)
    else
      print_attempt(attempts[i])
    end
  end
  output.finish(not (attempts[1] or request.json) and "the job has not run yet" or nil)
end
