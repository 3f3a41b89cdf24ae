-- Usage: evhost.lua WORK [NUMBER...]. The other files of this folder do the same work.
local ev = require "evhost"

local work = {}

function work.lines()
  local done, bytes = 0, 0
  for line in ev.stdin:lines() do
    done, bytes = done + 1, bytes + #line
  end
  print(("done=%d bytes=%d"):format(done, bytes))
end

function work.exec(count, megabytes)
  local heap = {}
  for i = 1, megabytes * 16 do
    heap[i] = ("x"):rep(64):rep(1024)
  end
  local done, start = 0, ev.now()
  for _ = 1, count do
    local result = ev.exec { "/bin/true" }
    assert(result.code == 0 and result.stdout == "" and result.stderr == "")
    done = done + 1
  end
  print(("done=%d seconds=%f blocks=%d"):format(done, ev.now() - start, #heap))
end

function work.echo()
  local server = assert(ev.listen("127.0.0.1:0", function(client)
    for line in client:lines "L" do
      client:write(line)
    end
  end))
  print("port=" .. server:address():match "%d+$")
  io.stdout:flush()
end

function work.udp(count)
  local server, client = assert(ev.udp "127.0.0.1:0"), assert(ev.udp "127.0.0.1:0")
  local address, done = server:address(), 0
  local _ <close> = ev.spawn(function()
    for data, peer in server.recv, server do
      server:send(data, peer)
    end
  end)
  for _ = 1, count // 50 do
    for _ = 1, 50 do
      client:send("hits:1|c", address)
    end
    for _ = 1, 50 do
      assert(client:recv() == "hits:1|c")
      done = done + 1
    end
  end
  print("done=" .. done)
end

function work.http(count, at_once, port)
  local http = require "evhost.http"
  local url, started, done = ("http://127.0.0.1:%d/"):format(port), 0, 0
  local function fetch()
    while started < count do
      started = started + 1
      local response = assert(http.get(url))
      assert(response.status == 200 and response.body == "hello, world\n")
      done = done + 1
    end
  end
  ev.group(function(group)
    for _ = 1, at_once do
      group:spawn(fetch)
    end
  end)
  print("done=" .. done)
end

ev.spawn(work[arg[1]], tonumber(arg[2] or 0), tonumber(arg[3] or 0), tonumber(arg[4] or 0))
ev.run()
