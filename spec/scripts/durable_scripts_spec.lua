-- The examples of enqueued work and steps in scripts/.
local crypto = require "evhost.crypto"
local ev = require "evhost"
local http = require "evhost.http"
local jobs = require "spec.support.jobs"
local json = require "evhost.json"
local shell = require "spec.support.shell"
local testing = require "evhost.testing"

local EVHOST = require("spec.support.host").path
local simulate = jobs.simulator(it)

-- Loads a script into this process, with its own environment and arguments.
local function load_script(name, variables, ...)
  local globals = { arg = { ... }, os = setmetatable({}, { __index = os }) }
  function globals.os.getenv(variable)
    return variables[variable]
  end
  assert(loadfile("scripts/" .. name, "t", setmetatable(globals, { __index = _G })))()
  return ev.jobs()
end

local function program(text)
  local path = shell.write(shell.folder() .. "/program", "#!/bin/sh\n" .. text)
  assert(os.execute("chmod +x " .. path))
  return path
end

local snapshot

before_each(function()
  snapshot = assert:snapshot()
end)

after_each(function()
  snapshot:revert()
end)

describe("scripts/order-timeout.lua", function()
  simulate("expires the unpaid order alone, over a crash and an outage of the shop", function()
    local routes, asked, is_down = nil, {}, true
    stub(http, "serve", function(_, given)
      routes = given
      return { address = tostring }
    end)
    stub(http, "request", function(request)
      local action = request.url:match "[^/]*$"
      asked[#asked + 1] = ("%s %s"):format(action, request.json.order)
      if action == "tell-customer" and is_down then
        is_down = false
        return nil, "down"
      end
      return { status = 200 }
    end)
    local function post(path, id)
      return routes["POST /orders/:id" .. path]({ params = { id = id } }).status
    end
    load_script("order-timeout.lua", {})
    assert.same(
      { 202, 202, 202, 400 },
      { post("", "1"), post("", "2"), post("", "2"), post("", "/") }
    )
    ev.sleep "10m"
    testing.restart()
    local job = load_script("order-timeout.lua", {})["expire-order"]
    ev.sleep "4m"
    assert.same({ 204, {} }, { post("/paid", "1"), asked })
    ev.sleep "1m"
    assert.equal(409, post("/paid", "2"))
    assert.same({ "paid", "expired" }, { job:wait("1").result, job:wait("2").result })
    assert.same({ "release-stock 2", "tell-customer 2", "tell-customer 2" }, asked)
  end)

  it("serves its routes", function()
    local env = { EVHOST_STATE = shell.folder() .. "/state.db" }
    local child <close> = shell.start(
      { EVHOST, "scripts/order-timeout.lua", "127.0.0.1:0" },
      { env = env }
    )
    local url = "http://" .. child:await "listening on (%S+)" .. "/orders/7"
    assert.equal(202, http.request({ method = "POST", url = url }).status)
    assert.equal(204, http.request({ method = "POST", url = url .. "/paid" }).status)
  end)
end)

describe("scripts/nightly-chain.lua", function()
  it("goes on with the mirror that failed, and dumps only once", function()
    local folder = shell.folder()
    os.execute(("cd %s && mkdir from a c && echo first >from/orders"):format(folder))
    local env = { EVHOST_STATE = folder .. "/state.db", CHAIN_BACKOFF = "1ms" }
    env.CHAIN_FROM, env.CHAIN_WORK = folder .. "/from", folder .. "/work"
    env.CHAIN_MIRRORS = ("%s/a:%s/b:%s/c"):format(folder, folder, folder)
    local function run(code)
      local script = shell.write(
        folder .. "/main.lua",
        ([[
        local ev = require "evhost"
        ev.run = function() end
        dofile "scripts/nightly-chain.lua"
        local job = ev.jobs().nightly
        local record = %s
        print(record.status, #ev.jobs().upload:history(), record.error)
        ev.exit(0)]]):format(code)
      )
      return shell.run({ EVHOST, script }, { env = env }).stdout
    end
    assert.matches("^failed\t5\t[^;]*/b: [^;]*$", run "job:trigger():join()")
    os.execute(("cd %s && mkdir b && echo changed >from/orders"):format(folder))
    assert.equal(
      "ok\t6\tnil\n",
      run "job:retry(job:history()[1].id) and job:wait(job:history()[1].id)"
    )
    local listing = "cd %s; for m in a b c; do tar -xzOf $m/shop-*.tar.gz ./orders; done; ls work"
    assert.equal("first\nfirst\nfirst\n", (shell.capture(listing:format(folder))))
  end)
end)

describe("scripts/mailer.lua", function()
  simulate("sends 30 a minute, and retries only what may pass", function()
    local minutes, codes = {}, { ["busy@example.org"] = 75, ["nobody@example.org"] = 67 }
    stub(ev, "exec", function(request)
      local minute = jobs.elapsed() // 60 + 1
      minutes[minute] = (minutes[minute] or 0) + 1
      return { code = codes[request[6]] or 0, stderr = "" }
    end)
    local job, mails = load_script("mailer.lua", {}).mail, {}
    for i = 1, 70 do
      mails[i] = { to = i .. "@example.org", subject = "", text = "" }
    end
    job:wait(job:enqueue_all(mails)[70])
    ev.sleep(1)
    assert.same({ 30, 30, 10 }, minutes)
    for to, attempts in pairs { busy = 9, nobody = 1, ["-oX a"] = 1, ["a@b\nBcc: c"] = 1 } do
      local record = job:wait((job:enqueue { to = to .. "@example.org", subject = "", text = "" }))
      assert.same({ "failed", attempts }, { record.status, record.attempt })
    end
  end)

  it("hands sendmail a message whose subject stays a subject", function()
    local folder, subject =
      shell.folder(), "Grüße aus Köln, with a long tail\nBcc: x@example.org"
    local env = {
      EVHOST_STATE = "memory",
      SENDMAIL = program(('echo "$@" >%s/args; cat >%s/mail'):format(folder, folder)),
    }
    local script = shell.write(
      folder .. "/main.lua",
      ([[
      local ev = require "evhost"
      ev.run = function() end
      dofile "scripts/mailer.lua"
      local id = ev.enqueue("mail", { to = "ada@example.org", subject = %q, text = "Hello" })
      ev.jobs().mail:wait(id)
      ev.exit(0)]]):format(subject)
    )
    assert.equal(0, shell.run({ EVHOST, script }, { env = env }).code)
    assert.equal("-i -f shop@example.org -- ada@example.org\n", shell.read(folder .. "/args"))
    local mail, decoded = shell.read(folder .. "/mail"), ""
    for word in mail:gmatch "=%?UTF%-8%?B%?(.-)%?=" do
      decoded = decoded .. crypto.from_base64(word)
      assert(utf8.len(decoded))
    end
    assert.equal(subject:gsub("\n", " "), decoded)
    assert.matches("\n\nHello$", mail)
    assert.is_nil(mail:find "Bcc")
  end)
end)

describe("scripts/webhook.lua", function()
  it("runs its command once for each event that is signed, and for no other", function()
    local folder, secret = shell.folder(), "a secret of some length"
    local env = { EVHOST_STATE = folder .. "/state.db", WEBHOOK_SECRET = secret }
    env.WEBHOOK_COMMAND = program 'echo "got $(cat "$EVHOST_PAYLOAD_FILE")$WEBHOOK_SECRET."'
    local child <close> = shell.start(
      { EVHOST, "scripts/webhook.lua", "127.0.0.1:0" },
      { env = env }
    )
    local url = "http://" .. child:await "listening on (%S+)" .. "/hook"
    local function post(body, key, signed)
      local signature = key and "sha256=" .. crypto.hex(crypto.hmac("sha256", key, signed or body))
      local headers = { ["X-Hub-Signature-256"] = signature }
      return http.request({ url = url, body = body, headers = headers, check = false }).status
    end
    local first, last = json.encode { n = 1 }, json.encode { n = 2 }
    assert.same({ 401, 401, 401 }, { post "[]", post("[]", "wrong"), post("[]", secret, first) })
    assert.same({ 202, 200, 400 }, { post(first, secret), post(first, secret), post("{", secret) })
    assert.equal(202, post(last, secret))
    child:await 'got {"n":2}'
    local handled = {}
    for event in child:stderr():gmatch "got (%S+)" do
      handled[#handled + 1] = event
    end
    assert.same({ first .. ".", last .. "." }, handled)
  end)

  it("does not start without a secret", function()
    local result = shell.run(
      { EVHOST, "scripts/webhook.lua", "127.0.0.1:0" },
      { env = { WEBHOOK_SECRET = "" } }
    )
    assert.equal(1, result.code)
    assert.matches("set WEBHOOK_SECRET", result.stderr)
  end)
end)
