-- evhost.http. The server and WebSockets are loaded on first use.
local client = require "evhost.http.client"

local MODULES = { serve = "evhost.http.server", websocket = "evhost.http.websocket.connect" }

return setmetatable({ get = client.get, request = client.request }, {
  __index = function(http, name)
    if MODULES[name] then
      http[name] = require(MODULES[name])[name]
    end
    return rawget(http, name)
  end,
})
