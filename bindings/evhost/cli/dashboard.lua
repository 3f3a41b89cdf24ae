-- evhost dashboard: serves the web page and its API, with or without a running host.
local exit = require "evhost.cli.exit"
local locate = require "evhost.dashboard.locate"
local log = require "evhost.log"
local server = require "evhost.dashboard.server"
local source = require "evhost.cli.source"
local tokens = require "evhost.dashboard.tokens"

local settings = require("evhost.internal").settings

return function()
  local location, problem = locate()
  if not location then
    exit.failure(problem --[[@as string]])
  elseif location.kind == "memory" then
    exit.failure "state in memory cannot be read from outside its host; give the host --dashboard"
  elseif
    location.script and not (source.exists(location.script) or source.exists(location.target))
  then
    exit.failure(("there is no file '%s', and no state for it"):format(settings.script))
  end
  local url, keys = server.start()
  local link = keys.file and url .. "?login=" .. tokens.new_login_code(keys) or url
  io.stdout:write(link, "\n"):flush()
  if keys.file then
    log.info("that link logs in once; after that, use the token in " .. keys.file)
  end
end
