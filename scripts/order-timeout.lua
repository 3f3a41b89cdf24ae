-- Cancels an order that has not been paid within 15 minutes. The wait holds no memory, and goes on
-- over a restart.
--
--   SHOP_API=https://shop.example/api evhost order-timeout.lua 127.0.0.1:8080
--   curl -X POST 127.0.0.1:8080/orders/123
--   curl -X POST 127.0.0.1:8080/orders/123/paid
local ev = require "evhost"
local http = require "evhost.http"

local SHOP = os.getenv "SHOP_API" or "http://127.0.0.1:3000/api"

-- A crash can cut a step short after its request has gone out. The key lets the shop see that.
local function ask_shop(run, action)
  local reply, problem = http.request {
    url = SHOP .. "/" .. action,
    headers = { ["Idempotency-Key"] = run.id .. "-" .. action },
    json = { order = run.payload.order },
  }
  return reply and reply.status, problem
end

local expire = ev.job {
  name = "expire-order",
  retry = { times = 10, backoff = "10s" },
  run = function(run)
    if run:receive("paid", "15m") then
      run.result = "paid"
      return
    end
    run:step("release", ask_shop, run, "release-stock")
    run:step("tell", ask_shop, run, "tell-customer")
    run.result = "expired"
  end,
}

local function key_of(request)
  return #request.params.id <= 64 and request.params.id:match "^[%w_-]+$"
end

local routes = {}

routes["POST /orders/:id"] = function(request)
  local order = key_of(request)
  if not order then
    return { status = 400, body = "bad order id" }
  end
  local id = expire:enqueue({ order = order }, { key = order, unique_for = "30d" })
  return { status = 202, json = { run = id } }
end

-- A payment and the deadline cannot both win: 409 means that this payment was not taken.
routes["POST /orders/:id/paid"] = function(request)
  local order = key_of(request)
  if not order then
    return { status = 400, body = "bad order id" }
  end
  return { status = expire:send(order, "paid", true) and 204 or 409 }
end

local server = assert(http.serve(arg[1] or "127.0.0.1:8080", routes))
require("evhost.log").info("listening on " .. server:address())

ev.run() -- for plain lua5.4; the evhost command does it anyway
