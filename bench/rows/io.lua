local harness = require "bench.harness"
local targets = require "bench.targets"

local function everyone(...)
  return harness.contenders("io", "evhost", "module", "luv", "Node.js", ...)
end

-- Writes 1,000,000 bytes in lines from half to one and a half times the mean size, and counts them.
local function write_block(path, mean)
  local file <close> = assert(io.open(path, "w"))
  local lines, left = 0, 1000000
  while left > 0 do
    local size = math.min(left, mean // 2 + lines * 7919 % mean)
    lines, left = lines + 1, left - size
    file:write((lines .. " the quick brown fox "):rep(size // 20 + 1):sub(1, size - 1), "\n")
  end
  return lines
end

local function lines_row(name, mean)
  return {
    name = name,
    title = ("1 GB of lines from a pipe, about %d bytes each"):format(mean),
    contenders = everyone { "io.lines", "lua5.4 bench/io/plain.lua", reference = true },
    field = "cpu",
    show_memory = true,
    targets = { targets.times(2), targets.times(1, "io.lines") },
    sample = function(command)
      local block = harness.scratch .. "/lines"
      local lines = write_block(block, mean) * 1000
      local input = ("yes %s | head -n 1000 | xargs -d '\\n' cat"):format(harness.quote(block))
      local report = harness.measure(command .. " lines", { input = input, done = lines })
      assert(report.bytes + lines == 1e9, "the lines have the wrong lengths")
      return report
    end,
  }
end

local function exec_row(name, count, megabytes, factor, title)
  return {
    name = name,
    title = title,
    contenders = everyone(),
    targets = { targets.times(factor) },
    sample = function(command)
      local work = ("%s exec %d %d"):format(command, count, megabytes)
      local report = harness.measure(work, { done = count })
      assert(report.memory > megabytes * 1e6, "the heap is too small")
      return { figure = report.seconds / count }
    end,
  }
end

local function echo_row(name, connections, depth, lines, row_targets, title)
  return {
    name = name,
    title = title,
    contenders = everyone { "bare C", harness.program "server", reference = true },
    show_memory = true,
    targets = row_targets,
    sample = function(command)
      local server <close> = harness.start(command .. " echo")
      local port = server:await("port").port
      local client = table.concat(
        { harness.program "echo_client", port, server.pid, connections, depth, lines },
        " "
      )
      local report = harness.measure(client, { done = lines })
      return { figure = report.server_cpu / lines, memory = server:peak_memory() }
    end,
  }
end

local http = {
  name = "http",
  title = "10,000 HTTP GETs on loopback, 50 at a time",
  contenders = harness.contenders("io", "evhost", "module", "Node.js"),
  field = "cpu",
  show_memory = true,
  targets = { targets.times(2, "Node.js") },
  sample = function(command)
    local server <close> = harness.start(harness.program "server" .. " http")
    local work = ("%s http 10000 50 %d"):format(command, server:await("port").port)
    return harness.measure(work, { done = 10000 })
  end,
}

local udp = {
  name = "udp",
  title = "100,000 datagrams there and back, 50 at a time",
  contenders = harness.contenders("io", "evhost", "module", "luv"),
  field = "cpu",
  targets = { targets.times(1) },
  sample = function(command)
    return harness.measure(command .. " udp 100000", { done = 100000 })
  end,
}

local function json_row(work, document, count, title)
  local convert = " bench/json/convert.lua "
  return {
    name = ("json_%s_%s"):format(work, document),
    title = ("JSON: %s %s"):format(work, title),
    contenders = {
      { "evhost", harness.host .. convert .. "evhost.json" },
      { "module", "lua5.4" .. convert .. "evhost.json" },
      { "lua-cjson", "lua5.4" .. convert .. "cjson" },
    },
    targets = { targets.times(work == "decode" and 2 or 1.5) },
    sample = function(command)
      return harness.measure(
        ("%s %s %s %d"):format(command, work, document, count),
        { done = count }
      )
    end,
  }
end

local ECHO = { targets.times(1), targets.within(20, "bare C") }
local PIPELINED = { targets.times(2) }

return {
  title = "Streams, processes and network",
  lines_row("lines_short", 60),
  lines_row("lines_long", 4000),
  exec_row("exec_small", 300, 0, 1, "`exec` of /bin/true, small heap: time each"),
  exec_row("exec_large", 40, 500, 5, "`exec` of /bin/true, 500 MB heap: time each"),
  echo_row("echo_100", 100, 1, 50000, ECHO, "line echo, 100 connections: CPU a line"),
  echo_row("echo_5000", 5000, 1, 50000, ECHO, "line echo, 5,000 connections: CPU a line"),
  echo_row("echo_pipelined_100", 100, 32, 960000, PIPELINED, "pipelined echo, 100 connections"),
  echo_row("echo_pipelined_5000", 5000, 32, 960000, PIPELINED, "pipelined echo, 5,000 connections"),
  http,
  udp,
  json_row("decode", "payload", 300000, "a payload of 70 bytes"),
  json_row("decode", "records", 2000, "100 records"),
  json_row("decode", "numbers", 150, "10,000 numbers"),
  json_row("decode", "strings", 1500, "40 strings of 3 KB"),
  json_row("encode", "payload", 300000, "a payload of 70 bytes"),
  json_row("encode", "records", 2000, "100 records"),
  json_row("encode", "numbers", 150, "10,000 numbers"),
  json_row("encode", "strings", 1500, "40 strings of 3 KB"),
}
