-- The run of a job that has a `command`. What it is told of its run is in its environment, and
-- never in its text.
local ev = require "evhost"

local command = {}

local LARGEST_VARIABLE = 64 << 10

local PayloadFile = {}

function PayloadFile:__close()
  os.remove(self.path)
end

---@param payload string
---@return { path: string } file private to the user, and removed when it is closed
local function write_payload(payload)
  local made = setmetatable({ path = os.tmpname() }, PayloadFile)
  local file = assert(io.open(made.path, "wb"))
  local is_written, problem = file:write(payload)
  if not (file:close() and is_written) then
    os.remove(made.path)
    error("cannot write the payload to a file: " .. (problem or made.path), 0)
  end
  return made
end

---@param run evhost.jobs.Run
---@return evhost.ExecResult? result
---@return string? message
function command.run(run)
  local function on_line(line)
    run:log(line)
  end
  local request, payload = { stdout = on_line, stderr = on_line, progress = true }, run._payload
  local file <close> = payload and write_payload(payload)
  local env = {
    EVHOST_RUN_ID = run.id,
    EVHOST_DUE = run.due % 1 == 0 and run.due or ("%.6f"):format(run.due),
    EVHOST_PAYLOAD_FILE = file and file.path or "/dev/null",
    EVHOST_PAYLOAD = payload and #payload <= LARGEST_VARIABLE and payload or false,
  }
  for key, value in
    pairs(run._job.body --[[@as table]])
  do
    request[key] = value
  end
  for name, value in pairs(request.env or {}) do
    env[name] = value
  end
  request.env = env
  if file and request.user then
    ev.exec { "chown", "--", request.user, file.path }
  end
  -- Through pcall, its errors name no line of this file.
  local has_run, result, problem = pcall(ev.exec, request)
  return not has_run and error(result, 0) or result, problem
end

---That a shell has failed says nothing of what it was told to run.
---@param words table
---@param problem string
---@return string
function command.blame(words, problem)
  local shell = words[2] == "-c" and ("'%s' "):format(words[1])
  local is_blamed = shell and problem:sub(1, #shell) == shell
  return is_blamed and "the command " .. problem:sub(#shell + 1) or problem
end

return command
