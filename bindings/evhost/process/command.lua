-- Checks what ev.exec and ev.process are given, and starts one program of it.
local account = require "evhost.account"
local internal = require "evhost.internal"
local options = require "evhost.options"

local command = {}

local KILL_AFTER = 2
local STANDARD_PATH = "/usr/local/bin:/usr/bin:/bin"

local PROCESS_TYPES = {
  cwd = "string",
  env = "table",
  clear_env = "boolean",
  user = "string",
  stdin = "string|table|userdata|boolean",
  stdout = "function|table|userdata|boolean",
  stderr = "function|table|userdata|boolean|string",
  timeout = "number|string",
  kill_after = "number|string",
  progress = "boolean",
}
local EXEC_TYPES =
  { check = "boolean", limit = "number", leave_running = "boolean", ok_codes = "table" }
for name, types in pairs(PROCESS_TYPES) do
  EXEC_TYPES[name] = types
end
local STAGE_TYPES = { cwd = "string", env = "table" }
local FILE_TYPES = { file = "string", append = "boolean" }

---@param value any
---@return string? problem
local function text_problem(value)
  if type(value) ~= "string" and type(value) ~= "number" then
    return "must be a string, got " .. type(value)
  end
  return type(value) == "string" and value:find("\0", 1, true) and "has a zero byte" or nil
end

---The highest index, so that a nil among the arguments doesn't drop those after it.
---@param list table
---@return integer
local function length_of(list)
  local length = 0
  for key in pairs(list) do
    length = math.type(key) == "integer" and key > length and key or length
  end
  return length
end

---@param argv table
---@return string? problem
local function argv_problem(argv)
  if argv[1] == nil or argv[1] == "" then
    return "no program was given"
  end
  for i = 1, length_of(argv) do
    local problem = text_problem(argv[i])
    if problem then
      return ("item %d of the command %s"):format(i, problem)
    end
  end
  return nil
end

---@param given table
---@return string? problem
local function place_problem(given)
  for name, value in pairs(given.env or {}) do
    if type(name) ~= "string" or not name:find "^[^=\0]+$" then
      return ("'%s' in env is not the name of a variable"):format(name)
    elseif value and text_problem(value) then
      return ("env.%s %s"):format(name, text_problem(value))
    end
  end
  for _, name in ipairs { "cwd", "user" } do
    if given[name] and text_problem(given[name]) then
      return ("option '%s' %s"):format(name, text_problem(given[name]))
    end
  end
  return nil
end

---@param name "stdin"|"stdout"|"stderr"
---@param value any
---@return string? problem
local function redirection_problem(name, value)
  if type(value) == "table" then
    local problem = options.problem(value, FILE_TYPES)
    return problem or text_problem(value.file) and "file " .. text_problem(value.file)
  elseif type(value) == "userdata" and io.type(value) ~= "file" then
    return "expected an open Lua file, got " .. tostring(value)
  elseif value == true then
    return ("true has no meaning; io.%s shares ours"):format(name)
  elseif name == "stderr" and type(value) == "string" and value ~= "stdout" then
    return "the only text that it takes is 'stdout'; a file is { file = path }"
  end
  return nil
end

---@param first any
---@param second any
---@return boolean
local function is_same_file(first, second)
  return type(first) == "table"
    and type(second) == "table"
    and first.file == second.file
    and not first.file:find "^/dev/"
end

---@param given table
---@return string? problem
local function values_problem(given)
  for _, name in ipairs { "stdin", "stdout", "stderr" } do
    local problem = redirection_problem(name, given[name])
    if problem then
      return ("option '%s': %s"):format(name, problem)
    end
  end
  if is_same_file(given.stdin, given.stdout) or is_same_file(given.stdin, given.stderr) then
    return "the file of 'stdin' is also an output, which would spoil it before it is read"
  end
  for _, name in ipairs { "timeout", "kill_after" } do
    local _, problem = internal.duration(given[name] or 0)
    if problem then
      return ("option '%s' %s"):format(name, problem)
    end
  end
  for key, code in pairs(given.ok_codes or {}) do
    local is_status = math.type(code) == "integer" and code >= 0 and code <= 255
    if not (is_status and math.type(key) == "integer") then
      return "option 'ok_codes' must be a list of exit statuses, from 0 to 255"
    end
  end
  local is_limit_usable = not given.limit or given.limit >= 0
  return not is_limit_usable and "option 'limit' must be a number of bytes" or place_problem(given)
end

---@param given table
---@return string? problem
local function pipeline_problem(given)
  if given.stderr == "stdout" then
    return "option 'stderr' cannot be 'stdout' in a pipeline"
  end
  for i = 1, length_of(given) do
    local stage = given[i]
    local problem = type(stage) ~= "table" and "expected a table, got " .. type(stage)
      or options.problem(stage, STAGE_TYPES, true)
      or argv_problem(stage)
      or place_problem(stage)
    if problem then
      return ("stage %d of the pipeline: %s"):format(i, problem)
    end
  end
  return nil
end

---What is wrong with the argument of ev.exec, if anything.
---@param given any
---@param is_for_process? boolean for ev.process instead
---@return string? problem
function command.problem(given, is_for_process)
  if type(given) == "string" then
    return 'expected a table, such as { "ls", "-l" }; for a shell, { "sh", "-c", text }'
  end
  local problem = options.problem(given, is_for_process and PROCESS_TYPES or EXEC_TYPES, true)
    or values_problem(given)
  if problem then
    return problem
  end
  if type(given[1]) == "table" and not is_for_process then
    return pipeline_problem(given)
  end
  return argv_problem(given)
end

---@param original table
---@return table
local function copy(original)
  local result = {}
  for key, value in pairs(original) do
    result[key] = type(value) == "table" and copy(value) or value
  end
  return setmetatable(result, getmetatable(original))
end

---A copy of a checked command, since another task may change the script's while this one waits.
---@param given evhost.Command
---@return evhost.Command
function command.own(given)
  local own = copy(given)
  if is_same_file(own.stdout, own.stderr) then -- both must append, or one writes over the other
    own.stderr = { file = own.stderr.file, append = own.stdout.append or own.stderr.append }
    own.stdout = { file = own.stdout.file, append = true }
  end
  return own
end

---@param request evhost.ProcessRequest
---@param variables table<string, string|number|false>
---@param name string
---@return string? problem
---@return string? code
local function set_user(request, variables, name)
  local user = account.find(name)
  if not user then
    return ("there is no user '%s'"):format(name), "ENOENT"
  elseif user.uid ~= account.uid() then
    if account.uid() ~= 0 then
      return ("only root can run a command as '%s'"):format(name), "EPERM"
    end
    request.uid, request.groups = user.uid, account.groups(name, user.gid)
  end
  variables.HOME, variables.SHELL = user.home, user.shell
  variables.USER, variables.LOGNAME = name, name
  return nil, nil
end

---@param request evhost.ProcessRequest
---@param given evhost.Command
---@param stage evhost.Command
---@return string? problem
---@return string? code
local function describe(request, given, stage)
  request.argv, request.env = {}, {}
  for i, word in ipairs(stage) do
    request.argv[i] = tostring(word)
  end
  request.cwd = stage.cwd or given.cwd
  request.timeout, request.kill_after = given.timeout, given.kill_after or KILL_AFTER
  local variables = {}
  if request.cwd then -- ours would be stale
    variables.PWD = request.cwd:find "^/" and request.cwd or false
  end
  if given.user then
    local problem, code = set_user(request, variables, given.user)
    if problem then
      return problem, code
    end
  end
  request.clear_env = given.clear_env
  if given.clear_env == nil and request.uid then -- our variables may hold secrets
    request.clear_env, variables.PATH = true, STANDARD_PATH
  end
  for _, source in ipairs { given, stage } do
    for name, value in pairs(source.env or {}) do
      variables[name] = value
    end
  end
  for name, value in pairs(variables) do
    request.env[#request.env + 1] = value and name .. "=" .. value or name
  end
  return nil, nil
end

---What an option becomes in a request.
---@param value any
---@param is_input? boolean
---@return evhost.Joint
function command.joint(value, is_input)
  if io.type(value) and not is_input then
    value:flush() -- so that what we have written comes first
  end
  local is_text = is_input and type(value) == "string"
  return (value == nil or is_text or type(value) == "function") and "pipe" or value
end

---A child may exit without reading, so a failed write is no failure.
---@param stream evhost.Stream
---@param text string
function command.feed(stream, text)
  local _ <close> = stream
  stream:write(text)
end

---What "no such file" leaves unsaid.
---@param request evhost.ProcessRequest
---@return string? hint
local function explain_absence(request)
  local program = request.argv[1]
  local folder = request.cwd and not program:find "^/" and request.cwd .. "/" or ""
  local script <close> = program:find "/" and io.open(folder .. program) or nil
  local interpreter = script and (script:read(256) or ""):match "^#![ \t]*([^ \t\n]*)"
  if interpreter and interpreter:find "\r$" then
    return "its #! line ends in CRLF"
  elseif interpreter then
    return ("its #! line names %q"):format(interpreter)
  end
  return #request.argv == 1
      and program:find " "
      and "there is no shell: give each argument as an item"
    or nil
end

---@param request evhost.ProcessRequest has its fds, and gets the rest here
---@param given evhost.Command
---@param stage evhost.Command the same as `given`, except in a pipeline
---@return evhost.Process? process
---@return string? message
---@return string? code
function command.start(request, given, stage)
  local process
  local problem, code = describe(request, given, stage)
  if not problem then
    process, problem, code = internal.start_process(request)
  end
  if code == "EMFILE" then -- the streams of processes that nobody holds any more have fds
    collectgarbage()
    process, problem, code = internal.start_process(request)
  end
  if process then
    return process
  end
  local is_absent = problem == "no such file or directory" -- any other culprit is named in it
  local hint = is_absent and explain_absence(request)
  problem = hint and ("%s (%s)"):format(problem, hint) or problem
  return nil, ("cannot run '%s': %s"):format(stage[1], problem), code
end

return command
