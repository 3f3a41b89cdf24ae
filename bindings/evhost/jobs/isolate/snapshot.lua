-- The script and its modules as they were when this host loaded them. Isolated runs load this and
-- not the files, so an edit changes nothing until a reload, and a broken edit breaks nothing.
local callbacks = require "evhost.jobs.isolate.callbacks"
local ev = require "evhost"
local internal = require "evhost.internal"
local wire = require "evhost.process.wire"

local settings = internal.settings

local snapshot = {}

local NO_INTERPRETER = "option 'isolate' needs a script that the evhost or the lua command runs"
local NOT_THE_SCRIPT = "under plain Lua, option 'isolate' needs a `run` from the main script or "
  .. "from a module that it requires"
local NOT_AT_THE_TOP = "option 'isolate' needs a job that the script's top level declares, or a "
  .. "function that it gives to ev.spawn: the run's process loads the script, and runs no callback"

-- What every isolated run needs of ours is compiled once, here.
local OWN_MODULES = {
  "evhost.jobs.isolate.callbacks",
  "evhost.jobs.isolate.child",
  "evhost.jobs.isolate.remote",
  "evhost.jobs.run",
  "evhost.jobs.arguments",
  "evhost.jobs.steps",
  "evhost.options",
  "evhost.scheduler.timetable",
  "evhost.storage.public",
  "evhost.storage.sizes",
  "evhost.activity",
}

local script ---@type function?
local arguments ---@type table<integer, string>
local modules = {} ---@type table<string, string|false> bytecode by name
local launcher ---@type string[]
local message ---@type string?
local known_sources = { ["=[C]"] = true }
local is_looking = false
local declaring = setmetatable({}, { __mode = "k" }) ---@type table<function, string>

---Under plain Lua the loop runs inside the main chunk, so that is always on the stack.
---@return function?
local function find_main_chunk()
  local main, found = debug.getregistry()[1], nil
  for level = 0, math.maxinteger do
    local frame = debug.getinfo(main, level, "Sf")
    if not frame then
      break
    end
    found = frame.what == "main" and frame.func or found
  end
  return found
end

---@param name string
local function add_module(name)
  local path = package.searchpath(name, package.path)
  local chunk = path and loadfile(path)
  modules[name], message = chunk and string.dump(chunk) or false, nil
end

local function add_loaded_modules()
  is_looking = false
  for name in pairs(package.loaded) do
    local is_ours = type(name) ~= "string" or name == "evhost" or name:find "^evhost%."
    if not is_ours and modules[name] == nil and not package.preload[name] then
      add_module(name)
    end
  end
end

local function take_script()
  local main = assert(package.searchpath("evhost.jobs.isolate.main", package.path))
  if settings.hosted then
    script = settings.chunk or assert(load(settings.code, "=(command line)"))
    arguments, launcher = settings.arguments, { settings.executable, main }
  else
    arguments = rawget(_G, "arg")
    if type(arguments) ~= "table" or not arguments[-1] then
      error(NO_INTERPRETER, 0)
    end
    local first = -1
    while arguments[first - 1] do
      first = first - 1
    end
    local paths = ("package.path, package.cpath = %q, %q"):format(package.path, package.cpath)
    launcher = { arguments[first], "-e", paths, main }
    script = find_main_chunk() or error(NO_INTERPRETER, 0)
  end
  for _, name in ipairs(OWN_MODULES) do
    add_module(name)
  end
end

---Under a test runner the main chunk is the runner, which must not be started again.
---@param body function
---@return boolean
local function comes_from_script(body)
  local source = debug.getinfo(body, "S").source
  if known_sources[source] or source == debug.getinfo(assert(script), "S").source then
    return true
  end
  for name in pairs(package.loaded) do
    if
      type(name) == "string" and "@" .. (package.searchpath(name, package.path) or "") == source
    then
      known_sources[source] = true
      return true
    end
  end
  return false
end

---@param body function
local function note_declaring_task(body)
  local task = internal.top_level()
  if task == true then
    return
  elseif type(task) ~= "function" or debug.getinfo(task, "S").what == "C" then
    error(NOT_AT_THE_TOP, 0)
  end
  local place, known = callbacks.place_of(task), snapshot.declaring(body)
  declaring[body] = known:find(place, 1, true) and known or known .. place
end

---Where the functions are whose tasks have declared a job with this `run`.
---@param body function
---@return string
function snapshot.declaring(body)
  return declaring[body] or ""
end

---Called as an isolated job is declared. It raises if no process could run that.
---@param body function
function snapshot.take(body)
  note_declaring_task(body)
  if not script then
    take_script()
  end
  if not settings.hosted and not comes_from_script(body) then
    error(NOT_THE_SCRIPT, 0)
  elseif not is_looking then -- by then the modules that are still loading are listed
    is_looking = true
    internal.detached(ev.defer, add_loaded_modules)
  end
end

---@param name string of the job, for `ps`
---@return string[] argv
function snapshot.command(name)
  local argv = table.move(launcher, 1, #launcher, 1, {})
  argv[#argv + 1] = name
  return argv
end

---The paths, `arg` as Lua, the script, and then the name and the code of each module.
---@return string
function snapshot.message()
  if not message then
    local fields = {}
    for index, word in pairs(arguments) do
      if math.type(index) and type(word) == "string" then
        fields[#fields + 1] = ("[%q] = %q"):format(index, word)
      end
    end
    local words = { package.path, package.cpath, "return {" .. table.concat(fields, ",") .. "}" }
    words[4] = string.dump(assert(script))
    for name, code in pairs(modules) do
      if code then
        table.move({ name, code }, 1, 2, #words + 1, words)
      end
    end
    message = wire.encode(table.unpack(words))
  end
  return message
end

return snapshot
