-- Starting and measuring programs. A program reports by printing `name=number` pairs.
local harness = {}

local TIME_LIMIT = 120

harness.build = assert(os.getenv "EVHOST_BUILD", "run this with `make bench`")
-- In the build folder, because /tmp is often in memory, where a sync costs nothing.
harness.scratch = harness.build .. "/bench/scratch"

function harness.quote(text)
  return "'" .. text:gsub("'", [['\'']]) .. "'"
end

harness.host = harness.quote(harness.build .. "/evhost")

--- The command for a program of bench/c/.
function harness.program(name)
  return harness.quote(harness.build .. "/bench/" .. name)
end

-- What programs log goes to a file, as a service's would, and is shown only if they fail.
local LOG = harness.quote(harness.build .. "/bench/log")

local function fail(message)
  local log <close> = assert(io.popen("tail -n 12 " .. LOG))
  error(message .. "\n" .. log:read "a", 0)
end

--- Runs a shell command, which must succeed, and returns its output.
function harness.shell(command)
  local pipe = assert(io.popen(("exec 2>%s; %s"):format(LOG, command)))
  local output = pipe:read "a"
  if not pipe:close() then
    fail("failed: " .. command)
  end
  return output
end

function harness.percentile(values, fraction)
  table.sort(values)
  return values[math.max(1, math.ceil(#values * fraction))]
end

function harness.median(values)
  return (harness.percentile(values, 0.5) + values[#values // 2 + 1]) / 2
end

--- Each name's last number, and under `all` the list of each name's numbers.
function harness.parse(output)
  local report = { all = {} }
  for name, text in output:gmatch "([%a_]+)=(%S+)" do
    report[name] = tonumber(text)
    report.all[name] = report.all[name] or {}
    table.insert(report.all[name], report[name])
  end
  return report
end

function harness.limited(command, seconds)
  return ("timeout --kill-after=5 %g %s"):format(seconds or TIME_LIMIT, command)
end

--- Runs a command; its report gains `cpu`, `wall` and `memory`. Options: `input`, a command that
--- feeds it and is not measured; `times` to run it; `done`, the amount of work it must report.
function harness.measure(command, options)
  local measured = ("%s %d %s"):format(harness.program "measure", options.times or 1, command)
  local input = options.input and options.input .. " | " or ""
  local report = harness.parse(harness.shell(input .. harness.limited(measured)))
  if report.done ~= options.done then
    fail(("%s did %s of %s"):format(command, report.done, options.done))
  end
  return report
end

local Process = {}
Process.__index = Process

--- Starts a command in the background. It is killed when closed, or at the time limit.
function harness.start(command, seconds)
  local inner = harness.quote("echo pid=$$; exec " .. command)
  local limited = harness.limited("sh -c " .. inner, seconds)
  local pipe = assert(io.popen(("exec %s 2>>%s"):format(limited, LOG)))
  local process = setmetatable({ pipe = pipe, command = command }, Process)
  process.pid = process:await("pid").pid
  return process
end

--- Waits for a line that has the name, and returns that line's report.
function Process:await(name)
  for line in self.pipe:lines() do
    local report = harness.parse(line)
    if report[name] then
      return report
    end
  end
  fail(("%s ended without printing %s"):format(self.command, name))
end

function Process:signal(name)
  os.execute(("kill -%s %d 2>/dev/null"):format(name, self.pid))
end

function Process:peak_memory()
  local status <close> = assert(io.open("/proc/" .. self.pid .. "/status"))
  return status:read("a"):match "VmHWM:%s*(%d+)" * 1024
end

--- Of all its threads, in seconds, to the kernel's tick of 10 ms.
function Process:cpu()
  local stat <close> = assert(io.open("/proc/" .. self.pid .. "/stat"))
  local user, system = stat:read("a"):match("%) " .. ("%S+ "):rep(11) .. "(%d+) (%d+)")
  return (user + system) / 100
end

function Process:__close()
  self:signal "KILL"
  self.pipe:close()
end

local states = 0

--- Gives a command a new SQLite state. Returns the command and the state's quoted path.
function harness.on_sqlite(command)
  states = states + 1
  local path = harness.quote(("%s/state%d.db"):format(harness.scratch, states))
  return ("env EVHOST_STATE=%s %s"):format(path, command), path
end

--- The usual contenders, as `{name, command}`, for the workloads in bench/FOLDER/.
function harness.contenders(folder, ...)
  local runners = {
    evhost = harness.host .. " bench/%s/evhost.lua",
    module = "lua5.4 bench/%s/evhost.lua",
    luv = "lua5.4 bench/%s/luv.lua",
    cqueues = "lua5.4 bench/%s/cqueues.lua",
    ["Node.js"] = "node bench/%s/node.js",
    croner = "node bench/%s/node.js",
    APScheduler = "/usr/bin/python3 bench/%s/python.py",
  }
  local list = {}
  for index, entry in ipairs { ... } do
    list[index] = runners[entry] and { entry, runners[entry]:format(folder) } or entry
  end
  return list
end

return harness
