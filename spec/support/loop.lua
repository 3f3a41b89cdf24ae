-- Small tools for specs that use the loop in their own process.
local ev = require "evhost"

local loop = {}

-- A list, and a function that adds to it.
function loop.recorder()
  local seen = {}
  return seen, function(value)
    seen[#seen + 1] = value
  end
end

function loop.on_close(fn)
  return setmetatable({}, { __close = fn })
end

-- Holds the loop.
function loop.spin(seconds)
  local deadline = ev.now() + seconds
  repeat
    local now = ev.now()
  until now >= deadline
end

-- A spec's body that runs on the virtual clock.
function loop.virtual(fn)
  return function()
    require("evhost.testing").run(fn)
  end
end

-- The error of a call that must raise.
function loop.raised(fn, ...)
  local ok, err = pcall(fn, ...)
  assert(not ok, "expected an error")
  return err
end

function loop.heap_kb()
  collectgarbage()
  collectgarbage()
  return collectgarbage("count")
end

-- Asks no child, whose pipe would sometimes be counted.
function loop.open_fds()
  local count = 0
  for fd = 0, 1023 do
    local file <close> = io.open("/proc/self/fdinfo/" .. fd)
    count = count + (file and 1 or 0)
  end
  return count
end

return loop
