-- The page, in Chromium.
local browser = require "spec.support.browser"
local commands = require "spec.support.commands"
local dashboard = require "spec.support.dashboard"
local json = require "evhost.json"
local shell = require "spec.support.shell"

local has = commands.has

local MARKUP = '<img src=x onerror="window.breached=1">/../#?'
local SCRIPT = ([[
  ev.job { name = "nightly", cron = "30 2 * * *", tz = "Europe/Berlin", run = type }
  ev.job { name = %q, run = function(run) run:log(run.name); error(run.name) end }
  local mail = ev.job { name = "mail", run = function(run) run.result = run.payload end }
  ev.job { name = "order", run = function(run)
    run:step("reserve", function() run:log "reserving" return 7 end)
    run:call("confirm", mail, run:receive "paid")
    run:step("ship", function() assert(run.attempt > 1, "no van") end)
  end }
  ev.job { name = "talk", command = "printf '\\033[32mgreen\\033[0m\\n'; "
    .. "until [ -e go ]; do sleep 0.02; done; echo later; sleep 600" }
  ev.spawn(function() ev.sleep "1h" end)
]]):format(MARKUP)

describe("the dashboard's page #browser #slow", function()
  local site, page

  local function log_in(token, hash)
    page:open "about:blank"
    page:devtools("Network.clearBrowserCookies", {})
    page:open(site.url .. (hash or ""))
    page:type("#token", token .. browser.ENTER)
    page:await("#top", "Live")
  end

  local function visit(hash)
    page:run("location.hash = arguments[0]", hash)
  end

  local function confirm()
    page:click "dialog:last-of-type [type=submit]"
  end

  local function evaluate(module, expression, ...)
    return page:run(("return import('./page/%s.js').then(m => %s)"):format(module, expression), ...)
  end

  setup(function()
    site = dashboard.start(dashboard.project(SCRIPT)):await_jobs(5)
    page = browser.start "Asia/Kolkata"
    log_in(dashboard.TOKEN)
  end)
  teardown(function()
    page:close()
    site:close()
  end)
  after_each(function()
    assert.same({}, page:errors())
  end)

  it("lists the jobs, searches as one types, and goes Back", function()
    page:await("h1", "All is well")
    page:await(".jobs", "Every day at 02:30 (Europe/Berlin)")
    page:await_that "document.querySelector('.lane .coming')"
    page:press "/night"
    page:await_that "document.querySelectorAll('.jobs tbody tr').length == 1"
    assert.equal("search", page:run "return document.activeElement.name")
    page:click(".jobs a", "nightly")
    page:await(".facts", "GMT+5:30")
    page:click "[title^='Times are in']"
    page:await(".facts", ":30:00 UTC")
    page:post "/back"
    page:await_that "document.querySelector('[name=search]')?.value == 'night'"
  end)

  it("says first what is wrong, without being reloaded, and keeps markup as text", function()
    visit "#/"
    page:click(".jobs a", MARKUP)
    page:click("button", "Run now")
    page:type("textarea", json.encode { [MARKUP] = MARKUP })
    confirm()
    page:await(".callout.bad", MARKUP)
    page:await(".callout.bad", "stack traceback")
    page:await(".terminal", MARKUP)
    page:await("[aria-label=Payload]", "<img src=x")
    visit "#/"
    page:await(".summary", "1 job needs attention")
    page:await(".summary li", MARKUP)
    assert.is_true(page:run "return !window.breached && !document.querySelector('main img')")
  end)

  it(
    "leads a run through its steps: sends a value, follows the call, retries from a step",
    function()
      local id = site:enqueue("order", nil, "suspended")
      visit("#/runs/" .. id)
      page:await(".callout.wait", "paid")
      page:click("button", "Send a value")
      page:type("textarea", "{")
      confirm()
      page:await(".complaint", "JSON")
      page:type("textarea", '"n": 9007199254740993}')
      confirm()
      page:await(".callout.bad", "no van")
      page:click "[aria-label='Related runs'] .id"
      page:await("[aria-label=Result]", '"n": 9007199254740993')
      page:click("[aria-label='Related runs'] .id", "#" .. id)
      page:click(".step summary", "ship")
      page:click(".step[open] button", "Retry from this step")
      confirm()
      page:await(".heading .badge", "OK")
      page:click("a", "Attempt 1")
      page:await(".terminal", "reserving")
      page:await("[aria-label=Activity]", "dashboard (127.0.0.1)")
    end
  )

  it("follows output in colour, and asks before it cancels", function()
    local id = site:enqueue("talk", nil, "running")
    visit "#/hosts"
    page:await(".work", "talk")
    page:await(".task", "jobs.lua:")
    page:click(".work a", "#" .. id)
    assert.equal("green", page:await(".terminal div", "green"):match "[^\n]*")
    local colour =
      page:run "return getComputedStyle(document.querySelector('.terminal span')).color"
    assert.equal("rgb(93, 219, 160)", colour)
    site.project:write("go", "")
    page:await(".terminal", "later")
    page:click("button", "Cancel")
    page:press(browser.ESCAPE)
    assert.equal("running", site:call("GET /api/runs/" .. id).status)
    page:press(browser.ENTER) -- the focus is back on the button
    confirm()
    site:await_run(id, "cancelled")
  end)

  it("pauses, backfills, draws charts and filters runs", function()
    visit "#/jobs/nightly"
    page:await("[aria-label=Durations]", "No durations yet")
    page:click("button", "Pause")
    page:type("[name=reason]", "moving" .. browser.ENTER)
    page:await(".callout.warn", "moving")
    page:click("button", "Resume")
    page:click("button", "Backfill")
    page:run "Object.assign(document.querySelector('[name=from]'), { value: '2026-01-01T00:00' })"
    page:run "Object.assign(document.querySelector('[name=to]'), { value: '2026-01-04T00:00' })"
    confirm()
    page:await("dialog", "The first is for 1 Jan 2026 01:30:00 UTC")
    confirm()
    page:await("[aria-label=Outcomes]", "3 ok")
    assert.equal(3, page:run "return document.querySelectorAll('.bars a').length")
    page:click "[name=status] [value=failed]"
    page:await("[aria-label=Runs]", "No run matches")
    has(page:run "return location.hash", "status=failed")
  end)

  it("retries all failed runs of a job", function()
    local before = site:enqueue("order", nil, "suspended")
    site:call(("POST /api/runs/%d/values/paid"):format(before), "1")
    site:await_run(before, "failed")
    visit "#/jobs/order"
    page:click("button", "Retry all failed")
    page:await("dialog", "Retry 1 failed run?")
    confirm()
    site:await_run(before, "ok")
  end)

  it("fits a phone in every view", function()
    local id = site:enqueue("order", nil, "suspended")
    page:resize(360, 740)
    for hash, title in pairs {
      [""] = "Overview",
      runs = "Runs",
      queue = "Queue",
      hosts = "Hosts",
      activity = "Activity",
      ["jobs/order"] = "order",
      ["runs/" .. id] = "Run #",
      ["runs/999999"] = "#999999",
      nowhere = "Not found",
    } do
      visit("#/" .. hash)
      page:await_that(("document.title.includes(%q)"):format(title))
      assert.is_true(page:run "return document.documentElement.scrollWidth <= innerWidth", hash)
    end
    page:resize(1280, 900)
  end)

  it("puts schedules into words, or shows them as they are", function()
    for cron, words in pairs {
      ["* * * * *"] = "Every minute",
      ["*/15 * * * * *"] = "Every 15 seconds",
      ["*/5 9-17 * * MON-FRI"] = "Every 5 minutes from 09:00 to 17:59 on weekdays (UTC)",
      ["*/45 * * * *"] = "Every hour at :00 and :45 (UTC)",
      ["0 */6 * * *"] = "Every day at 00:00, 06:00, 12:00 and 18:00 (UTC)",
      ["15 */2 * * *"] = "Every 2 hours at :15 (UTC)",
      ["0 9-17 * * sat,0"] = "Every hour from 09:00 to 17:00 on Saturdays and Sundays (UTC)",
      ["@monthly"] = "At 00:00 on the 1st of the month (UTC)",
      ["0 0 13 * FRI"] = "At 00:00 on the 13th and on Fridays (UTC)",
      ["0 6 L JAN,7 *"] = "At 06:00 on the last day of January and July (UTC)",
      ["0 6 * * 2#3"] = "At 06:00 on the 3rd Tuesday of the month (UTC)",
      ["0 6 * * 5L"] = "At 06:00 on the last Friday of the month (UTC)",
      ["*/7 * * * *"] = "Cron */7 * * * * (UTC)",
      ["0 0 */2 * FRI"] = "Cron 0 0 */2 * FRI (UTC)",
    } do
      assert.equal(
        words,
        evaluate("schedule", "m.scheduleInWords(arguments[0])", { cron = cron, zone = "UTC" })
      )
    end
    assert.equal("Every 90 minutes", evaluate("schedule", "m.scheduleInWords({ every: 5400 })"))
  end)

  it("reads escapes that are split between events, and drops all but colours", function()
    local chunks = { "a\27[1;3", "8;5;196mb\27]0;title\7\27[2K", "\27[mc\r", "\nd" }
    local read = "(r => arguments[0].map(c => r.read(c)).at(-1))(new m.AnsiReader())"
    local red = "color:rgb(255,0,0);font-weight:700"
    assert.same({
      { { text = "a", css = "" }, { text = "b", css = red }, { text = "c", css = "" } },
      { { text = "d", css = "" } },
    }, evaluate("ansi", read, chunks))
  end)

  it("shows a reader no buttons, and keeps the address through the login", function()
    local id = site:enqueue("order", nil, "suspended")
    log_in(dashboard.READ_TOKEN, "#/runs/" .. id)
    page:await("#top", "Read only")
    for _, view in ipairs {
      { "runs/" .. id, "Run #" },
      { "jobs/nightly", "nightly" },
      { "", "attention" },
    } do
      visit("#/" .. view[1])
      page:await("h1", view[2])
      assert.equal("", page:text "main button")
    end
    page:click "[title='Log out']"
    page:await("h1", "Log in")
  end)

  it("says when it has lost the server, and carries on with no host", function()
    log_in(dashboard.TOKEN)
    page:await(".jobs", "nightly")
    site:close()
    page:await("#connection", "The server has been lost")
    has(page:text ".jobs", "nightly")
    site = dashboard.start(site.project, "dashboard jobs.lua --listen", site.url:match ":(%d+)")
    page:await(".summary", "No host is running")
    assert.equal("", page:text "#connection")
  end)

  it("works under a proxy's sub-path", function()
    site.project:write(
      "proxy.lua",
      ([[
      local http = require "evhost.http"
      local server = http.serve("127.0.0.1:0", { ["/ops/jobs/*rest"] = function(request)
        local headers = {}
        for _, name in ipairs { "cookie", "content-type", "origin", "sec-fetch-site" } do
          headers[name] = request.headers[name]
        end
        local reply = http.request {
          url = %q .. request.target:sub(11), method = request.method, headers = headers,
          body = request.method == "POST" and request:body() or nil, redirects = 0, check = false,
        }
        local kept = {}
        for name in ("set-cookie content-type location content-security-policy"):gmatch "%%S+" do
          kept[name] = reply.headers[name]
        end
        return { status = reply.status, headers = kept, body = reply.body }
      end })
      io.write("http://", server:address(), "/\n"):flush()]]):format(site.url)
    )
    local proxy <close> = dashboard.start(site.project, "proxy.lua")
    page:devtools("Network.clearBrowserCookies", {})
    page:open(proxy.url .. "ops/jobs/#/jobs/mail")
    page:type("#token", dashboard.TOKEN .. browser.ENTER)
    page:click("button", "Pause")
    confirm()
    shell.eventually(function()
      return site:call("GET /api/jobs/mail").paused
    end, "the pause")
    page:open "about:blank"
  end)
end)
