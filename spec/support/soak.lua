-- Usage: evhost --state FILE soak.lua SECONDS FILE
-- Keeps every part busy, and prints a sample of what the process holds, 20 times, as JSON.
package.path = "./?.lua;" .. package.path
local ev = require "evhost"
local http = require "evhost.http"
local json = require "evhost.json"
local shell = require "spec.support.shell"

local SAMPLES = 20
local seconds, state = tonumber(arg[1]), arg[2]
local done = {}

local function count(what)
  done[what] = (done[what] or 0) + 1
end

local workers = {}

-- The file itself grows in jumps, when the log is merged into it.
local function stored_kb()
  local db = assert(require("evhost.sqlite").open(state))
  local size =
    db:run "SELECT page_count * page_size AS bytes FROM pragma_page_count, pragma_page_size"
  db:close(true)
  return size[1].bytes / 1024
end

local function keep_doing(what, work)
  workers[what] = ev.spawn(function()
    while true do
      work()
      count(what)
    end
  end)
end

keep_doing("timers", function()
  for i = 1, 200 do
    ev.after(i / 1e5, tostring, {})
    ev.after("1h", error):reset("2h"):cancel()
  end
  ev.sleep(0.004)
end)

keep_doing("tasks", function()
  ev.group(function(group)
    local channel = ev.channel()
    for i = 1, 20 do
      group:spawn(ev.timeout, i / 1e4, channel.send, channel, { i })
    end
    group:spawn(ev.sleep, "1h"):cancel()
    channel:recv()
  end)
end)

keep_doing("children", function()
  assert(ev.exec({ { "cat" }, { "cat" }, stdin = "text" }).stdout == "text")
  ev.timeout(0.005, ev.exec, { "sleep", "60" })
end)

local echo = assert(ev.listen("unix:" .. state .. ".echo", function(client)
  for line in client:lines "L" do
    client:write(line)
  end
end))
keep_doing("sockets", function()
  local connection <close> = assert(ev.connect(echo:address()))
  connection:write("one\ntwo\n")
  assert(connection:read() == "one" and connection:read() == "two")
  ev.timeout(0.001, connection.read, connection)
end)

local web = require("spec.support.http")(function()
  return "page"
end)
keep_doing("requests", function()
  assert(assert(http.get(web.url, { proxy = false })).body == "page")
  web.requests = {}
  ev.sleep(0.002)
end)

for i = 1, 20 do
  ev.job {
    name = "job " .. i,
    every = "50ms",
    keep = 10,
    retry = { times = 1, backoff = "1ms" },
    timeout = "1s",
    run = function(run)
      count("runs")
      run.state.last = run.due
      return i > 1 or nil, "the first job always fails"
    end,
  }
end

local function size_of(path)
  local file <close> = io.open(path)
  return file and file:seek("end") or 0
end

for _ = 1, SAMPLES do
  ev.sleep(seconds / SAMPLES)
  collectgarbage()
  collectgarbage()
  local status = shell.read("/proc/self/status")
  print(json.encode {
    heap_kb = collectgarbage("count"),
    resident_kb = tonumber(status:match("RssAnon:%s*(%d+)")),
    fds = select(2, ev.exec({ "ls", "/proc/" .. ev.pid() .. "/fd" }).stdout:gsub("\n", "")),
    state_kb = stored_kb(),
    journal_kb = size_of(state .. "-wal") / 1024,
    done = done,
  })
end
for _, worker in pairs(workers) do
  worker:cancel()
end
ev.exit()
