-- Usage: screenshot.lua FILE
-- Runs the example jobs through the last hour on a fast clock, and then photographs the overview.
local browser = require "spec.support.browser"
local dashboard = require "spec.support.dashboard"
local shell = require "spec.support.shell"
local socket = require "socket"

local PAST, SPEED = 3600, 40
local WIDTH, SCALE, MARGIN = 1280, 1.5, 22

local project = dashboard.project(nil, { "--name", "shop", "--state", "shop.db", "--grace", "0s" })
project:write("jobs.lua", shell.read "scripts/demo-shop.lua")

-- That clock is stopped as it catches up with the real one.
local fast = "timeout %.2f faketime -m -f '-%d x%d' \"$EVHOST\" %s jobs.lua"
project:shell(
  fast:format(PAST / SPEED, PAST - PAST // SPEED, SPEED, table.concat(project.flags, " "))
)

local site <close> = dashboard.start(project)
local page <close> = browser.start()
socket.sleep(12)
page:open(site.url .. "#/?span=1h")
page:type("#token", dashboard.TOKEN .. browser.ENTER)
page:await(".jobs", "export-accounts")
local bottom = page:run "return document.querySelector('.jobs').getBoundingClientRect().bottom"
page:resize(WIDTH, math.ceil(bottom) + MARGIN, SCALE)
local raw = shell.write(shell.folder() .. "/raw.png", page:screenshot())
local result = shell.run { "pngquant", "--force", "--strip", "--nofs", "--output", arg[1], raw }
assert(result.code == 0, result.stderr)
