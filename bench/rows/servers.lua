local harness = require "bench.harness"
local socket = require "socket"
local targets = require "bench.targets"

local FOLDER = harness.scratch .. "/site"

local function write(name, text)
  local file <close> = assert(io.open(FOLDER .. "/" .. name, "w"))
  assert(file:write(text))
  return harness.quote(FOLDER .. "/" .. name)
end

local is_prepared = false

local function prepare()
  local make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    .. " -subj /CN=bench -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out certificate.pem"
  local folder = harness.quote(FOLDER)
  harness.shell(("mkdir -p %s && cd %s && %s"):format(folder, folder, make))
  write("large", ("0123456789"):rep(100000))
  local items = {}
  for i = 1, 100 do
    local item =
      '{"sku":"A-%05d","name":"item number %d of the order","quantity":%d,"price":%d.5,"gift":%s}'
    items[i] = item:format(i * 37, i, i % 5, i, i % 2 == 0)
  end
  write("order.json", ('{"customer":"ada","items":[%s]}'):format(table.concat(items, ",")))
  is_prepared = true
end

local function nginx(port, is_secure)
  local words = { FOLDER = FOLDER, PORT = port, SECURITY = is_secure and "ssl" or "" }
  local settings = harness.shell("cat bench/servers/nginx.conf"):gsub("%u+", words)
  return ("nginx -e stderr -p %s -c %s"):format(
    harness.quote(FOLDER),
    write("nginx.conf", settings)
  )
end

local COMMANDS = {
  evhost = harness.host .. " bench/servers/evhost.lua",
  module = "lua5.4 bench/servers/evhost.lua",
  Bun = "bun bench/servers/bun.js",
  nginx = nginx,
  ["Node.js"] = "node bench/servers/node.js",
  ["bare C"] = harness.program "server" .. " users",
}

local function contenders(...)
  local list = {}
  for index, who in ipairs { "evhost", "module", "Bun", "Node.js", ... } do
    list[index] = { who, COMMANDS[who], reference = who == "bare C" }
  end
  return list
end

--- The server, once it listens, and its port.
local function start(command, is_secure)
  if not is_prepared then
    prepare()
  end
  local probe = assert(socket.bind("127.0.0.1", 0))
  local _, port = probe:getsockname()
  probe:close()
  local server = harness.start(
    command == nginx and nginx(port, is_secure)
      or ("%s %d %s %s"):format(command, port, harness.quote(FOLDER), is_secure and "tls" or "")
  )
  for _ = 1, 1000 do
    local client = socket.connect("127.0.0.1", port)
    if client and client:close() then
      break
    end
    socket.sleep(0.01)
  end
  return server, port
end

local ORDER = harness.quote(FOLDER .. "/order.json")

-- For each kind of load, what curl asks first, and what the answer must hold.
local SAMPLES = {
  users = { "'/users/7?fields=name'", '"id":"7"', '"fields":"name"', '"active":true' },
  orders = { "/orders --data-binary @" .. ORDER, '{"total":200}' },
  file = { "/files/large | wc -c", "1000000" },
}
SAMPLES.closing = SAMPLES.users

local function check_answer(url, load)
  local sample = SAMPLES[load:match "%a+"]
  local trust = harness.quote(FOLDER .. "/certificate.pem")
  local answer =
    harness.shell(("curl -sS --max-time 10 --cacert %s %s%s"):format(trust, url, sample[1]))
  for index = 2, #sample do
    assert(answer:find(sample[index], 1, true), "a wrong answer: " .. answer)
  end
end

--- The server's CPU time, and the number of requests.
local function run_wrk(server, url, load, seconds)
  local wrk = "wrk -t1 -c64 -d%d --timeout 10 -s bench/servers/load.lua %s -- %s"
  local before = server:cpu()
  local report = harness.parse(harness.shell(harness.limited(wrk:format(seconds, url, load))))
  assert(report.failed == 0 and report.cut == 0, "requests failed")
  return server:cpu() - before, report.requests
end

local function wrk_row(row)
  function row.sample(command)
    local server <close>, port = start(command, row.is_secure)
    local url = (row.is_secure and "https" or "http") .. "://127.0.0.1:" .. port
    check_answer(url, row.load)
    run_wrk(server, url, row.load, 1) -- for the peers' compilers
    local cpu, requests = run_wrk(server, url, row.load, row.is_secure and 4 or 2)
    if row.is_secure then -- each run begins with 64 handshakes, which a shorter one takes away
      local short_cpu, short_requests = run_wrk(server, url, row.load, 1)
      cpu, requests = cpu - short_cpu, requests - short_requests
    end
    return { figure = cpu / requests, memory = server:peak_memory() }
  end
  row.contenders = row.contenders or contenders "nginx"
  row.targets = row.targets or { targets.within(10) }
  row.show_memory, row.rounds = true, 3
  return row
end

local function run_clients(command, work, connections, rounds)
  local server <close>, port = start(command)
  local client = { harness.program "web_client", port, server.pid, work, connections, rounds }
  local report = harness.measure(table.concat(client, " "), { done = connections * rounds })
  report.memory = server:peak_memory()
  return report
end

local function websocket_row(work, connections, rounds, title)
  return {
    name = "serve_" .. work,
    title = title,
    contenders = contenders(),
    show_memory = true,
    targets = { targets.times(1, "Bun"), targets.times(2, "Node.js") },
    sample = function(command)
      local report = run_clients(command, work, connections, rounds)
      return { figure = report.server_cpu / report.done, memory = report.memory }
    end,
  }
end

local idle = {
  name = "serve_idle",
  title = "memory for each of 10,000 idle connections",
  contenders = contenders "nginx",
  unit = "bytes",
  show_memory = true,
  rounds = 3,
  targets = { targets.times(1) },
  sample = function(command)
    local report = run_clients(command, "idle", 10000, 1)
    return { figure = report.growth / report.done, memory = report.memory }
  end,
}

return {
  title = "Servers",
  wrk_row {
    name = "serve_route",
    title = "a route with a parameter, a query and a JSON reply, 64 connections: CPU a request",
    load = "users",
    contenders = contenders("nginx", "bare C"),
    targets = { targets.times(1), targets.within(25, "bare C") },
  },
  wrk_row {
    name = "serve_pipelined",
    title = "the same, 16 pipelined",
    load = "users 16",
    contenders = contenders("nginx", "bare C"),
    targets = { targets.times(4) },
  },
  wrk_row {
    name = "serve_post",
    title = "a POST of 10 KB of JSON",
    load = "orders " .. ORDER,
    targets = { targets.times(1) },
  },
  wrk_row { name = "serve_file", title = "a 1 MB file", load = "file" },
  wrk_row { name = "serve_tls", title = "the route over TLS", load = "users", is_secure = true },
  wrk_row { name = "serve_closing", title = "the route, a new connection each", load = "closing" },
  websocket_row("echo", 64, 2000, "WebSocket echo, 64 connections: CPU a message"),
  websocket_row("room", 5000, 30, "WebSocket broadcast to 5,000 clients: CPU a delivery"),
  idle,
}
