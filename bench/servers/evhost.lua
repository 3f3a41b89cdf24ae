-- evhost.lua PORT FOLDER [tls]. The peers' servers in this folder have the same routes.
local ev = require "evhost"
local http = require "evhost.http"

local port, folder = arg[1], arg[2]
local tls = arg[3] and { certificate = folder .. "/certificate.pem", key = folder .. "/key.pem" }
local room = {}

assert(http.serve("127.0.0.1:" .. port, {
  ["GET /users/:id"] = function(request)
    return { json = { id = request.params.id, fields = request.query.fields, active = true } }
  end,
  ["POST /orders"] = function(request)
    local items, total = request:json().items, 0
    for i = 1, #items do
      total = total + items[i].quantity
    end
    return { json = { total = total } }
  end,
  ["GET /files/:name"] = function(request)
    return { root = folder, file = request.params.name }
  end,
  ["GET /echo"] = function(request)
    local socket = request:websocket()
    for message in socket.recv, socket do
      socket:send(message)
    end
  end,
  ["GET /room"] = function(request)
    local socket = request:websocket()
    room[socket] = true
    for message in socket.recv, socket do
      for member in pairs(room) do
        member:send(message)
      end
    end
    room[socket] = nil
  end,
}, { tls = tls }))

ev.run()
