-- The examples of input and output in scripts/.
local ev = require "evhost"
local host = require "spec.support.host"
local serve = require "spec.support.http"
local shell = require "spec.support.shell"

local function run(name, stdin, ...)
  return ev.exec { host.path, "scripts/" .. name, stdin = stdin, check = false, timeout = 60, ... }
end

local function await(child, pattern)
  local seen = {}
  for line in child.stderr:lines() do
    seen[#seen + 1] = line
    if line:find(pattern) then
      return line:match(pattern)
    end
  end
  error(table.concat(seen, "\n"))
end

local function stop(child)
  child:kill()
  assert.equal(0, child:wait().code)
end

describe("scripts/luasocket.lua", function()
  it("sends a line, and reads one that comes in pieces", function()
    local server <close> = assert(ev.listen("127.0.0.1:0", function(stream)
      stream:write(#stream:read(), " by")
      ev.sleep(0.02)
      stream:write "tes\r\n"
    end))
    local port = server:address():match "%d+$"
    local result = run("luasocket.lua", "", "127.0.0.1", port, ("x"):rep(100000))
    assert.same({ 0, "100001 bytes\n" }, { result.code, result.stdout })
    server:close()
    assert.matches("connection refused", run("luasocket.lua", "", "127.0.0.1", port, "x").stderr)
  end)
end)

describe("scripts/check-urls.lua", function()
  it("checks 20 at a time, and fails if one does", function()
    local gate, waiting = ev.channel(), 0
    local server <close> = serve(function(request)
      waiting = waiting + 1
      if waiting == 20 then
        gate:close()
      end
      gate:recv()
      return { status = request.path == "/gone" and 404 or 200 }
    end)
    local good = run("check-urls.lua", "# ours\r\n\r\n" .. (server.url .. "/\r\n"):rep(50))
    assert.same({ 0, 50 }, { good.code, select(2, good.stdout:gsub("ok   %S+ 200 in", "")) })
    assert.equal(20, server.connections)
    local bad = run("check-urls.lua", server.url .. "/gone\n" .. server.url)
    assert.equal(1, bad.code)
    assert.matches("FAIL %S+/gone .*status 404", bad.stdout)
  end)
end)

describe("scripts/chat-server.lua", function()
  it("also serves under plain Lua", function()
    local child <close> = ev.process { "lua5.4", "scripts/chat-server.lua", "127.0.0.1:0" }
    local ann <close> = assert(ev.connect(await(child, "listening on (%S+)")))
    assert.equal("welcome, " .. ann:address(), ann:read())
  end)

  it("drops a client that stops reading, and outlives those that vanish", function()
    local child <close> = ev.process { host.path, "scripts/chat-server.lua", "127.0.0.1:0" }
    local address = await(child, "listening on (%S+)")
    local deaf <close> = assert(ev.connect(address))
    local rude <close> = assert(ev.connect(address))
    local talker <close> = assert(ev.connect(address))
    assert(deaf:read() and rude:read() and talker:read())
    local _ <close> = ev.spawn(function()
      while talker:write(("x"):rep(4000), "\n") do
        rude:close() -- with input unread, which resets the connection
      end
    end)
    local left = { [deaf:address()] = true, [rude:address()] = true }
    while next(left) do
      left[assert(talker:read()):match "^(%S+) has left$"] = nil
    end
    local newcomer <close> = assert(ev.connect(address))
    assert.equal("welcome, " .. newcomer:address(), newcomer:read())
    child:kill "SIGKILL"
    assert.equal("", child.stderr:read "a")
  end)

  it("passes lines on to the others, as text", function()
    local child <close> = ev.process { host.path, "scripts/chat-server.lua", "127.0.0.1:0" }
    local address = await(child, "listening on (%S+)")
    local ann <close> = assert(ev.connect(address))
    local bob <close> = assert(ev.connect(address))
    assert.equal("welcome, " .. ann:address(), ann:read())
    assert.equal("welcome, " .. bob:address(), bob:read())
    ann:write "hello\r\n"
    assert.equal(ann:address() .. ": hello", bob:read())
    bob:write("\27[2J\n", ("x"):rep(5000), "\n")
    assert.matches("^[^\27]*2J$", ann:read())
    assert.equal(bob:address() .. " has left", ann:read())
    stop(child)
  end)
end)

describe("scripts/ship-logs.lua", function()
  it("ships each line once, through a refusal, a restart and a rotation", function()
    local folder, shipped, is_down = shell.folder(), {}, true
    local path = shell.write(folder .. "/app.log", "a\nb\n")
    local server <close> = serve(function(request)
      local status = is_down and 503 or 200
      shipped[#shipped + 1], is_down = not is_down and request.body or nil, false
      return { status = status }
    end)
    local function ship(last_line)
      local env = { EVHOST_STATE = folder .. "/state.db" }
      local child <close> =
        ev.process { host.path, "scripts/ship-logs.lua", path, server.url, env = env }
      repeat
        await(child, "shipped")
      until shipped[#shipped]:find(last_line)
      stop(child)
    end
    ship "b"
    assert(os.rename(shell.write(path, "c\n", "a"), path .. ".1"))
    shell.write(path, "d\n")
    ship "d"
    assert.equal("a\nb\nc\nd\n", table.concat(shipped))
  end)
end)
