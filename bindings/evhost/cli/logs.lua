-- evhost logs: what a job's latest attempts printed, oldest first, or all that one run did.
local follow = require "evhost.cli.follow"
local output = require "evhost.cli.output"
local show = require "evhost.cli.show"
local state = require "evhost.cli.state"

local DEFAULT_COUNT, PAGE = 10, 1000

-- Only a heading starts at the margin, so that no output can pass for one.
local INDENT = "  "

---@param record table
local function print_heading(record)
  local title = ("%s, run %d, attempt %d%s:"):format(
    show.time(record.started),
    record.id,
    record.attempt,
    (record.manual or record.source == "manual") and ", by hand" or ""
  )
  local took = record.finished and " in " .. show.took(record) or ""
  local status = show.paint_status(output.safe(record.status))
  output.line(output.paint(title, "bold") .. " " .. status .. took)
end

---@param record table
local function print_error(record)
  follow.print_lines(output.paint("! ", "red"), record.error)
end

---@param request evhost.cli.Request
local function print_latest(request)
  local attempts = {}
  for record in state.records({ job = request.job }, math.maxinteger, true) do
    if #attempts == (request.count or DEFAULT_COUNT) then
      break
    end
    attempts[#attempts + 1] = record.started and record or nil
  end
  for i = #attempts, 1, -1 do
    if request.json then
      local object = show.object(attempts[i])
      object.output = attempts[i].output or ""
      output.json(object)
    else
      print_heading(attempts[i])
      follow.print_lines(INDENT, attempts[i].output)
      print_error(attempts[i])
    end
  end
  state.finish(not (attempts[1] or request.json) and "the job has not run yet" or nil)
end

---@param request evhost.cli.Request
local function print_run(request)
  local run, headed = state.ask("run", { id = request.id }), nil
  local first = run.attempts[1] and run.attempts[1].attempt or 1
  follow.run({ id = run.id, attempt = first }, request.follow, function(text, attempt)
    if request.json then
      return output.json { job = run.job, id = run.id, attempt = attempt, output = text }
    elseif attempt ~= headed and (attempt > 1 or run.attempt > 1) then
      output.flush()
      io.stderr:write(("evhost: attempt %d:\n"):format(attempt))
    end
    headed = attempt
    follow.print_lines("", text)
  end)
  state.finish(not (headed or request.json) and "the run has printed nothing" or nil)
end

---The attempts in progress and those that have been recorded since, oldest first.
---@param job string
---@param after? integer the number of the newest record that is known
---@param most integer of those that have ended
---@return table[] attempts
---@return integer newest
local function find_attempts(job, after, most)
  local found, newest, ended, cursor = {}, after or math.mininteger, 0, nil
  repeat
    local page = state.ask("runs", { job = job, limit = PAGE, cursor = cursor })
    cursor = page.cursor
    for _, record in ipairs(page.runs) do
      newest = math.max(newest, record.number or newest)
      if record.number and (ended == most or after and record.number <= after) then
        cursor = nil
        break
      elseif record.started then
        found[#found + 1], ended = record, ended + (record.number and 1 or 0)
      end
    end
  until not cursor
  for i = 1, #found // 2 do
    found[i], found[#found + 1 - i] = found[#found + 1 - i], found[i]
  end
  return found, newest
end

---Attempts may go on side by side, so a heading comes whenever the one that speaks changes.
---@param request evhost.cli.Request
local function follow_job(request)
  local job, tails = state.ask("job", { job = request.job }).name, {}
  local version, newest, speaker
  local function read_on(record)
    local name = record.id .. " " .. record.attempt
    local tail = tails[name] or { id = record.id, attempt = record.attempt }
    local function head()
      if speaker ~= name .. record.status then
        speaker = name .. record.status
        print_heading(record)
      end
    end
    follow.read(tail, function(text)
      if request.json then
        return output.json { job = job, id = record.id, attempt = record.attempt, output = text }
      end
      head()
      follow.print_lines(INDENT, text)
    end)
    if record.number and request.json then
      output.json(show.fields(record, "job id attempt status started finished host error"))
    elseif record.number then
      head()
      print_error(record)
    end
    tails[name] = not record.number and tail or nil
  end
  while true do
    local latest = state.ask("version", {}).version
    if latest ~= version then
      local attempts
      attempts, newest = find_attempts(job, newest, not version and (request.count or 1) or -1)
      for _, record in ipairs(attempts) do
        read_on(record)
      end
    end
    version = latest
    follow.pause()
  end
end

---@param request evhost.cli.Request
return function(request)
  return (request.id and print_run or request.follow and follow_job or print_latest)(request)
end
