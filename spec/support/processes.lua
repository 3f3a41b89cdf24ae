-- Looks at other processes through /proc.
local shell = require "spec.support.shell"

local processes = {}

-- A zombie is dead: reaping an orphan is up to init.
function processes.is_alive(pid)
  local state = (shell.read(("/proc/%s/stat"):format(pid)) or ""):match ".*%) (%a)"
  return state ~= nil and state ~= "Z"
end

function processes.await_death(pid)
  shell.eventually(function()
    return not processes.is_alive(pid)
  end, "the death of " .. pid)
end

-- The same for use inside a script, all on one line.
processes.HELPERS = ([[
  local function is_alive(pid)
    local file <close> = io.open("/proc/" .. pid .. "/stat")
    local state = file and (file:read("a") or ""):match(".*%) (%a)")
    return state ~= nil and state ~= "Z"
  end
  local function open_fds()
    local count = 0
    for fd = 0, 1023 do
      local file <close> = io.open("/proc/self/fdinfo/" .. fd)
      count = count + (file and 1 or 0)
    end
    return count
  end
  local function children()
    local file <close> = io.open(("/proc/%d/task/%d/children"):format(ev.pid(), ev.pid()))
    return file:read("a")
  end
]]):gsub("\n", " ")

return processes
