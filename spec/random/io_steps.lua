-- The random program's steps with streams, sockets, children, files and jobs.
local ev = require "evhost"
local http = require "evhost.http"
local world = require "spec.random.world"

local body, delay = world.body, world.delay
local keep, one_of, with = world.keep, world.one_of, world.with

local LONG = ("x"):rep(300000)

local function add(list, steps)
  table.move(steps, 1, #steps, #list + 1, list)
end

local function keep_streams(first, second)
  if first then
    keep("stream", first)
    keep("stream", type(second) == "userdata" and second or first)
  end
end

add(world.steps, {
  function()
    keep_streams(one_of(ev.pipe, ev.socketpair)())
  end,
  with("stream", function(stream)
    stream:write(one_of("a\nb\nc\n", "d", 7), one_of("", "\n", "\n", LONG))
  end),
  with("stream", function(stream)
    stream:write("line\n")
  end),
  with("stream", function(stream)
    stream:read(one_of("l", "L", "a", 3))
  end),
  with("stream", function(stream)
    stream:recv(one_of(1, nil))
  end),
  with("stream", function(stream)
    for _ in stream:lines(one_of("l", "L")) do
      world.step()
    end
  end),
  with("stream", function(stream)
    stream[one_of("close", "shutdown", "getfd", "peer")](stream)
  end),
  with("stream", function(stream)
    ev.wait(one_of(stream, stream:getfd()), one_of("r", "w", "rw"), one_of(delay(), nil))
  end),
  with("stream", function(stream)
    local watcher
    watcher = ev.watch(stream, one_of("r", "w", "rw"), function()
      local _ <close> = math.random(2) == 1 and watcher or nil
      body()
    end)
    keep("handle", watcher)
  end),
  with("server", function(address)
    keep_streams(ev.connect(address))
  end),
})

local function serve(stream)
  keep("stream", stream)
  body()
end

local function program()
  return one_of({ "true" }, { "cat", stdin = LONG }, { "sleep", "9" }, { { "echo" }, { "cat" } })
end

local function touch(path)
  local file <close> = io.open(path, one_of("a", "a", "w"))
  return file and file:write("line\n")
end

add(world.rare_steps, {
  function()
    keep("handle", ev.watch_path(one_of(world.folder, world.folder .. "/log"), body))
  end,
  function()
    one_of(touch, touch, os.remove)(world.folder .. "/log")
  end,
  function()
    local lines <close> = ev.follow(world.folder .. "/log")
    for _ in lines do
      world.step()
    end
  end,
  with("server", function(address)
    http.get("http://localhost/", { unix_socket = address:sub(#"unix:" + 1) })
  end),
})

local jobs = 0

add(world.rare_steps, {
  function()
    local address = ("unix:%s/%d"):format(world.folder, math.random(1e9))
    local server = ev.listen(address, serve)
    if server then
      keep("handle", server)
      keep("server", address)
    end
  end,
  function()
    ev.exec(program())
  end,
  function()
    local child = ev.process { one_of("cat", "true") }
    if child then
      keep_streams(child.stdin, child.stdout)
      keep("handle", keep("child", child))
    end
  end,
  with("child", function(child)
    child[one_of("wait", "kill")](child)
  end),
  function()
    jobs = jobs + 1
    local job = ev.job {
      name = "job " .. jobs,
      every = "50ms",
      run = body,
      timeout = one_of("5ms", nil),
      overlap = one_of("skip", "queue", "allow", "replace"),
      retry = { times = 1, backoff = "1ms" },
      on_failure = function(run)
        if run.status == "failed" then
          world.expect(run.error)
        end
        body()
      end,
    }
    keep("handle", keep("job", job))
  end,
  with("job", function(job)
    keep("task", job:trigger())
    job:history(3)
  end),
  function()
    ev.store("random"):set("key", { math.random(9) })
  end,
})
