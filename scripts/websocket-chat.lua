-- A chat room over WebSockets, shared by a service's workers. Open /?name=Ada in a browser.
--
--   evhost --workers 4 websocket-chat.lua [ADDRESS]
local ev = require "evhost"
local http = require "evhost.http"
local json = require "evhost.json"
local log = require "evhost.log"

local ADDRESS = arg[1] or "127.0.0.1:8080"
local HEARTBEAT = os.getenv "CHAT_HEARTBEAT" or "15s" -- a client that ignores its ping is dropped
local LONGEST_NAME, LONGEST_MESSAGE = 40, 4096
local FURTHEST_BEHIND = 1000 -- messages
local TRY_AGAIN_LATER = 1013

-- It connects again after a reload, and shows what others write as text, never as HTML.
local PAGE = [[
<!doctype html>
<title>Chat</title>
<ul></ul>
<form><input autofocus maxlength="1000" aria-label="Message"></form>
<script>
  const [list, form, input] = document.querySelectorAll("ul, form, input");
  let socket;
  function connect() {
    socket = new WebSocket(new URL("chat" + location.search, location).href.replace("http", "ws"));
    socket.onclose = () => setTimeout(connect, 1000);
    socket.onmessage = (message) => {
      const { name, text, event } = JSON.parse(message.data);
      const line = list.appendChild(document.createElement("li"));
      line.textContent = event ? `* ${name} ${event}` : `${name}: ${text}`;
    };
  }
  connect();
  form.onsubmit = (submission) => {
    submission.preventDefault();
    if (socket.readyState !== WebSocket.OPEN) return;
    socket.send(input.value);
    input.value = "";
  };
</script>
]]

local function announce(message)
  ev.publish("chat", json.encode(message))
end

-- Each client has a task and a bounded subscription of its own, so a slow one holds up nobody else.
local function relay(room, socket)
  for message in room.recv, room do
    if room:dropped() > 0 then
      socket:close(TRY_AGAIN_LATER, "too far behind")
    end
    if not socket:send(message) then
      return
    end
  end
end

local function chat(request)
  local name = request.query.name or "guest"
  local length = type(name) == "string" and utf8.len(name) or 0
  if length == 0 or length > LONGEST_NAME then
    return { status = 400, body = ("name must be 1 to %d characters\n"):format(LONGEST_NAME) }
  end
  local socket = request:websocket { ping_interval = HEARTBEAT, max_message = LONGEST_MESSAGE }
  local room <close> = ev.subscribe("chat", { limit = FURTHEST_BEHIND })
  local _ <close> = ev.spawn(relay, room, socket)
  announce { name = name, event = "joined" }
  for text, kind in socket.recv, socket do
    if kind == "text" then
      announce { name = name, text = text }
    end
  end
  announce { name = name, event = "left" }
end

local server = assert(http.serve(ADDRESS, {
  ["GET /"] = function()
    return { headers = { ["Content-Type"] = "text/html; charset=utf-8" }, body = PAGE }
  end,
  ["GET /chat"] = chat,
}))
log.info("chatting on http://" .. server:address())

ev.run() -- for plain lua5.4; the evhost command does it anyway
