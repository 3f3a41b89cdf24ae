-- LuaSocket's socket.dns, with each look-up on a thread.
local offload = require "evhost.offload"

local dns = { gethostname = require("socket.core").dns.gethostname }

local THREADS = 8

local call = offload.new(THREADS)

for _, name in ipairs { "getaddrinfo", "getnameinfo", "toip", "tohostname" } do
  dns[name] = function(...)
    return call("evhost.socket.resolver", name, ...)
  end
end

return dns
