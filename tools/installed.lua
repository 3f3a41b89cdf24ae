-- Usage: installed.lua TREE SOURCE...
-- Exercises an installation. Each SOURCE, such as evhost/options.lua or native/modules/json,
-- stands for a module that must be found inside TREE.
local tree = arg[1]
local ev = require "evhost"

for index = 2, #arg do
  local name = arg[index]:gsub("%.lua$", ""):gsub("^native/modules/", "evhost/"):gsub("/", ".")
  local search = arg[index]:find "%.lua$" and package.path or package.cpath
  local found = assert(package.searchpath(name, search))
  assert(found:sub(1, #tree) == tree, found .. " is outside the installation")
  if search == package.cpath then
    assert(package.loadlib(found, "*"))
  end
end

-- The process of an isolated run must find the installation too. It ends its top level at the wait.
local isolated = ev.job {
  name = "isolated",
  every = "1000d",
  isolate = true,
  run = function(run)
    run:log(ev.mode)
  end,
}
local record = assert(isolated:trigger():join())
assert(record.status == "ok" and record.output == "run\n", record.error)
isolated:cancel()

-- Other C rocks take Lua's API from the executable.
assert(require("cjson").decode("[7]")[1] == 7)
local udp = assert(require("socket").udp())
assert(udp:setsockname("127.0.0.1", 0))
assert(udp:sendto("ping", udp:getsockname()))
assert(ev.wait(udp, "r", 10) and udp:receive() == "ping")

assert(ev.offload("evhost.json", "encode", { 7 }) == "[7]")

-- The dashboard serves its page from the installation.
local executable = tree .. "/bin/evhost"
local dashboard = assert(ev.process {
  executable,
  "dashboard",
  "installed.lua",
  "--listen",
  "0",
  env = { EVHOST_TOKEN = "a token" },
})
local url = assert(dashboard.stdout:read "l")
for _, path in ipairs { "", "page/app.js", "page/base.css", "page/icon.svg" } do
  local headers = { Authorization = "Bearer a token" }
  assert(
    require("evhost.http").request({ url = url .. path, headers = headers }).status == 200,
    path
  )
end
dashboard:kill()
dashboard:wait()

local reader, writer = ev.pipe()
ev.after("1ms", writer.write, writer, "from a timer\n")
assert(ev.spawn(reader.read, reader, "l"):join() == "from a timer")

local signals = ev.channel(1)
local listener = ev.signal("SIGUSR1", function(name)
  signals:send(name)
end)
ev.kill(ev.pid(), "SIGUSR1")
assert(signals:recv() == "SIGUSR1")
listener:cancel()

print "all parts work"
