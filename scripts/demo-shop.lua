-- The jobs of a shop that does not exist, for `make dashboard`. They only sleep and print.
local ev = require "evhost"

local CITIES = { "Lisbon", "Oslo", "Kyoto", "Quito", "Accra", "Hobart" }

---@param least number
---@param most number
local function work(least, most)
  ev.sleep(least + (most - least) * math.random() ^ 2)
  return true
end

---@param code integer
---@param text string
local function paint(code, text)
  return ("\27[%dm%s\27[0m"):format(code, text)
end

local send_mail = ev.job {
  name = "send-mail",
  rate = { limit = 1, per = "3s" },
  retry = { times = 3, backoff = "2s" },
  run = function(run)
    work(0.2, 1.5)
    if math.random(15) == 1 then
      return nil, "451 the mail server is busy"
    end
    run:log "sent"
    run.result = { message = ("<%d@shop.example>"):format(run.id) }
  end,
}

local fulfil_order = ev.job {
  name = "fulfil-order",
  run = function(run)
    run:step("reserve stock", work, 0.5, 2)
    if not run:receive("paid", "5m") then
      run:fail "the customer did not pay within 5 minutes"
    end
    ev.group(function(group)
      group:spawn(run.step, run, "pack", work, 2, 5)
      group:spawn(run.step, run, "print label", work, 1, 2)
    end)
    run:sleep("wait for the van", "6s")
    run:call("tell the customer", send_mail, { template = "shipped", order = run.payload })
    run:log(paint(32, "shipped"))
    run.result = { parcel = ("PX%06d"):format(run.id * 37) }
  end,
}

local import_prices = ev.job {
  name = "import-prices",
  cron = "*/3 * * * *",
  run = function(run)
    for page = 1, 24 do
      work(0.5, 3)
      local outcome = page % 7 == 0 and paint(33, "2 prices left out") or paint(32, "ok")
      run:log(
        paint(2, ("page %2d of 24"):format(page)),
        math.random(180, 250) .. " prices",
        outcome
      )
    end
  end,
}

local function upload()
  work(1, 4)
  error("the bank's server refused our key", 0)
end

local export_accounts = ev.job {
  name = "export-accounts",
  cron = "*/10 * * * *",
  retry = { times = 1, backoff = "3s" },
  run = function(run)
    run:step("collect invoices", work, 1, 2)
    run:step("write the file", work, 0.3, 1)
    run:log("uploading " .. paint(1, "accounts.csv"))
    run:step("upload", upload)
  end,
}

local sync_stock = ev.job {
  name = "sync-stock",
  every = "1m",
  retry = { times = 2, backoff = "1s" },
  run = function(run)
    work(1, 6)
    if run.attempt == 1 and math.random(10) == 1 then
      return nil, "the warehouse answered 503"
    end
    run:log(math.random(40) .. " items changed")
  end,
}

ev.job { name = "clear-carts", cron = "*/15 * * * *", command = "echo cleared" }
ev.job { name = "nightly-backup", cron = "30 2 * * *", tz = "Europe/Berlin", command = "date" }
ev.job { name = "weekly-report", cron = "0 8 * * MON", tz = "America/Lima", command = "date" }

-- One customer in twelve does not pay. Pay for them from the run's page, with "Send a value".
local function take_order()
  local order = { city = CITIES[math.random(#CITIES)], total = math.random(900, 20000) / 100 }
  local id = fulfil_order:enqueue(order, { key = "order-" .. math.random(10000, 99999) })
  if math.random(12) > 1 then
    work(3, 20)
    fulfil_order:send(id, "paid", { method = "card" })
  end
end

if ev.mode == "script" then
  ev.spawn(function()
    import_prices:trigger()
    export_accounts:trigger()
    sync_stock:trigger()
    for issue = 1, 12 do
      send_mail:enqueue { template = "newsletter", reader = issue }
    end
    for count = 1, math.maxinteger do
      ev.spawn(take_order)
      work(1, count < 8 and 4 or 150)
    end
  end)
end
