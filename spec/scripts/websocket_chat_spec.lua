local ev = require "evhost"
local host = require "spec.support.host"
local http = require "evhost.http"
local json = require "evhost.json"
local service = require "spec.support.service"
local shell = require "spec.support.shell"
local web = require "spec.support.web"

local function start(heartbeat)
  local argv = { host.path, "--workers", 2, "scripts/websocket-chat.lua", "127.0.0.1:0" }
  local env = { XDG_STATE_HOME = shell.folder(), CHAT_HEARTBEAT = heartbeat }
  local child = shell.start(argv, { env = env })
  return child, service.await(child, 2, "chatting on http://(%S+)")[1]
end

local function join(address, name)
  return assert(http.websocket(("ws://%s/chat?name=%s"):format(address, name)))
end

-- Skips to the next message that has this field.
local function hear(socket, field, value)
  return select(
    2,
    assert(ev.timeout(30, function()
      while true do
        local message = json.decode((assert(socket:recv())))
        if message[field] and message[field] == (value or message[field]) then
          return message
        end
      end
    end))
  )
end

-- A client that shakes hands, and then neither reads nor answers.
local function join_and_stall(address)
  local client = web.connect(address)
  local reply = client:ask("GET /chat?name=stalled", {
    Upgrade = "websocket",
    Connection = "Upgrade",
    ["Sec-WebSocket-Version"] = 13,
    ["Sec-WebSocket-Key"] = "dGhlIHNhbXBsZSBub25jZQ==",
  })
  assert.equal(101, reply.status)
  return client
end

local function workers_of(child)
  return service.matches(shell.capture("pgrep -P " .. child.pid), "%d+")
end

describe("scripts/websocket-chat.lua", function()
  it("carries messages between workers, past a client that never reads", function()
    local child <close>, address = start "1h"
    -- While one worker is stopped, the other takes the connection.
    local members = {}
    for i, pid in ipairs(workers_of(child)) do
      assert(ev.kill(tonumber(pid), "STOP"))
      members[i] = select(2, pcall(join, address, "member" .. i))
      assert(ev.kill(tonumber(pid), "CONT"))
      hear(members[i], "name", "member" .. i)
    end
    local stalled = join_and_stall(address)
    for n = 1, 2000 do
      local text = n .. (" <é>"):rep(800)
      assert(members[1]:send(text))
      assert.same({ name = "member1", text = text }, hear(members[2], "text"))
      hear(members[1], "text")
    end
    stalled.stream:close()
    assert.equal("stalled", hear(members[2], "event", "left").name)
    assert.equal(400, select(3, http.get(("http://%s/chat?name=%%FF"):format(address))).status)
    assert.matches("<form>", http.get("http://" .. address).body)
    local result = service.stop(child)
    assert.equal(0, result.code)
    assert.is_nil(result.stderr:match " error .*")
    for _, member in ipairs(members) do
      repeat
      until not member:recv()
      assert.equal(1001, (member:closed()))
    end
  end)

  it("drops a client that ignores its heartbeat", function()
    local child <close>, address = start "50ms"
    local stalled <close> = join_and_stall(address)
    assert.matches(
      "\x89\0",
      select(2, ev.timeout(30, stalled.stream.read, stalled.stream, "a")),
      1,
      true
    )
    assert.equal(0, service.stop(child).code)
  end)
end)
