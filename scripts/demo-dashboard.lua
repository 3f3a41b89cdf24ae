-- For `make dashboard`: starts a host on demo-shop.lua, and opens its dashboard in a browser.
-- The state and the token are in a temporary folder, which is removed at the end.
local ev = require "evhost"
local fs = require "evhost.fs"

local EVHOST = arg[-1]
local SHOP = arg[0]:gsub("[^/]*$", "demo-shop.lua", 1)

local folder = ev.exec({ "mktemp", "-d" }).stdout:gsub("\n$", "")
local env =
  { XDG_STATE_HOME = folder, EVHOST_REGISTRY = folder, EVHOST_STATE = folder .. "/shop.db" }
local log = { file = folder .. "/log" }

local host = assert(ev.process { EVHOST, "--grace", "0s", SHOP, env = env, stderr = log })
local dashboard =
  assert(ev.process { EVHOST, "dashboard", SHOP, "--listen", "0", env = env, stderr = io.stderr })

ev.on_shutdown(function()
  for _, process in ipairs { dashboard, host } do
    process:kill()
    process:wait()
  end
  fs.remove(folder, { recursive = true })
end)

local link = assert(dashboard.stdout:read "l", "the dashboard did not start") .. "#/?span=10m"
print("\nOpen " .. link .. "\nCtrl-C ends the demo.")
io.stdout:flush()
if os.getenv "DISPLAY" or os.getenv "WAYLAND_DISPLAY" then
  -- In a session of its own, so that the browser outlives the demo.
  ev.exec { "setsid", "--fork", "xdg-open", link, check = false, stdout = false, stderr = false }
end
ev.exit(host:wait().code)
