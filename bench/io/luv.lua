local uv = require "luv"

local find, sub, concat = string.find, string.sub, table.concat
local work = {}

function work.lines()
  local input, rest, done, bytes = uv.new_pipe(), "", 0, 0
  assert(input:open(0))
  input:read_start(function(err, chunk)
    assert(not err, err)
    if not chunk then
      print(("done=%d bytes=%d"):format(done, bytes))
      return input:close()
    end
    local data, from = rest .. chunk, 1
    local newline = find(data, "\n", from, true)
    while newline do
      local line = sub(data, from, newline - 1)
      done, bytes, from = done + 1, bytes + #line, newline + 1
      newline = find(data, "\n", from, true)
    end
    rest = sub(data, from)
  end)
end

function work.udp(count)
  local server, client, done = uv.new_udp(), uv.new_udp(), 0
  assert(server:bind("127.0.0.1", 0) and client:bind("127.0.0.1", 0))
  local port = server:getsockname().port
  local function send_some()
    for _ = 1, 50 do
      client:try_send("hits:1|c", "127.0.0.1", port)
    end
  end
  server:recv_start(function(_, data, peer)
    if data then
      server:try_send(data, peer.ip, peer.port)
    end
  end)
  client:recv_start(function(_, data)
    if data then
      assert(data == "hits:1|c")
      done = done + 1
      if done == count then
        print("done=" .. done)
        server:close()
        client:close()
      elseif done % 50 == 0 then
        send_some()
      end
    end
  end)
  send_some()
end

-- Calls back with the exit code and both outputs, once the child has ended and they are complete.
local function exec(program, callback)
  local pipes, output, pending, code = { uv.new_pipe(), uv.new_pipe() }, { "", "" }, 3, nil
  local function part_ended(handle)
    handle:close()
    pending = pending - 1
    if pending == 0 then
      callback(code, output[1], output[2])
    end
  end
  local child
  child = assert(uv.spawn(program, { stdio = { nil, pipes[1], pipes[2] } }, function(status)
    code = status
    part_ended(child)
  end))
  for index, pipe in ipairs(pipes) do
    pipe:read_start(function(_, chunk)
      if chunk then
        output[index] = output[index] .. chunk
      else
        part_ended(pipe)
      end
    end)
  end
end

function work.exec(count, megabytes)
  local heap = {}
  for i = 1, megabytes * 16 do
    heap[i] = ("x"):rep(64):rep(1024)
  end
  local done, start = 0, uv.hrtime()
  local function ended(code, stdout, stderr)
    assert(code == 0 and stdout == "" and stderr == "")
    done = done + 1
    if done < count then
      return exec("/bin/true", ended)
    end
    print(("done=%d seconds=%f blocks=%d"):format(done, (uv.hrtime() - start) / 1e9, #heap))
  end
  exec("/bin/true", ended)
end

-- The replies to one chunk go out in one write.
local function echo_lines(client)
  local rest, replies = "", {}
  client:read_start(function(_, chunk)
    if not chunk then
      return client:close()
    end
    local data, from, count = rest .. chunk, 1, 0
    local newline = find(data, "\n", from, true)
    while newline do
      count = count + 1
      replies[count], from = sub(data, from, newline), newline + 1
      newline = find(data, "\n", from, true)
    end
    rest = sub(data, from)
    local reply = count == 1 and replies[1] or concat(replies, "", 1, count)
    local sent = client:try_write(reply) or 0
    if sent < #reply then
      client:write(sub(reply, sent + 1))
    end
  end)
end

function work.echo()
  local server = uv.new_tcp()
  uv.new_signal():start("sigpipe", function() end)
  assert(server:bind("127.0.0.1", 0))
  assert(server:listen(4096, function()
    local client = uv.new_tcp()
    assert(server:accept(client))
    client:nodelay(true)
    echo_lines(client)
  end))
  print("port=" .. server:getsockname().port)
  io.stdout:flush()
end

work[arg[1]](tonumber(arg[2] or 0), tonumber(arg[3] or 0))
uv.run()
