-- Who gets in, and what they may do.
local certificates = require "spec.support.certificates"
local commands = require "spec.support.commands"
local crypto = require "evhost.crypto"
local dashboard = require "spec.support.dashboard"
local host = require "spec.support.host"
local shell = require "spec.support.shell"

local has, bearer = commands.has, dashboard.bearer
local TOKEN, READ_TOKEN = dashboard.TOKEN, dashboard.READ_TOKEN

local SCRIPT = [[
  ev.job { name = "env", command = "env" }
  ev.job { name = "leak", run = function(run) run:log(run.payload) end }
]]

-- A request for each route that the server has, but for /healthz and the login form.
local function every_route()
  local listing =
    host.output 'for route in pairs(require "evhost.dashboard.routes"()) do print(route) end'
  local lines = {}
  for route in listing:gmatch "[^\n]+" do
    local line =
      route:gsub("^/", "PUT /"):gsub(":id", "1"):gsub(":job", "env"):gsub("[:*]%a+", "app.js")
    lines[#lines + 1] = route ~= "GET /healthz" and line or nil
  end
  assert.is_true(#lines > 25)
  return lines
end

describe("the dashboard's access check", function()
  local site, routes
  setup(function()
    site, routes = dashboard.start(dashboard.project(SCRIPT)):await_jobs(2), every_route()
  end)
  teardown(function()
    site:close()
  end)

  local function each_action(check)
    for _, line in ipairs(routes) do
      if line:find "^POST /api/" then
        check(line)
      end
    end
  end

  it("refuses every route without a good token", function()
    local _, cookie = site:log_in(TOKEN)
    local name, past = cookie:match "^[^=]+", os.time() - 1
    local signed = crypto.hmac("sha256", TOKEN, "evhost dashboard session until " .. past)
    for _, headers in ipairs {
      {},
      bearer "wrong",
      bearer(TOKEN:sub(1, -2)),
      { Authorization = "Bearer " },
      { ["X-Forwarded-For"] = "127.0.0.1" },
      { Cookie = name .. "=" .. TOKEN },
      { Cookie = cookie:gsub("=%d", "=9") },
      { Cookie = ("%s=%d.%s"):format(name, past, crypto.hex(signed)) },
    } do
      for _, line in ipairs(routes) do
        assert.equal(401, site:ask(line, nil, headers).status, line)
      end
    end
    assert.equal(401, site:ask("GET /api/jobs?token=" .. TOKEN, nil, {}).status)
  end)

  it("lets a reader read, and refuses each action", function()
    local _, cookie = site:log_in(READ_TOKEN)
    local before = site:call "GET /api/actions"
    for _, headers in ipairs {
      bearer(READ_TOKEN),
      { Cookie = cookie, ["Sec-Fetch-Site"] = "same-origin" },
    } do
      assert.equal("reader", site:ask("GET /api/session", nil, headers).json.role)
      assert.equal(200, site:ask("GET /metrics", nil, headers).status)
      each_action(function(line)
        assert.equal(403, site:ask(line, nil, headers).status, line)
      end)
    end
    assert.same(before, site:call "GET /api/actions")
  end)

  it("takes no action from another site's page", function()
    local _, cookie = site:log_in(TOKEN)
    for _, headers in ipairs {
      {},
      { Origin = "http://127.0.0.1:1" },
      { Origin = "null" },
      { ["Sec-Fetch-Site"] = "same-site" },
      { ["Sec-Fetch-Site"] = "cross-site" },
    } do
      headers.Cookie = cookie
      each_action(function(line)
        assert.equal(403, site:ask(line, nil, headers).status, line)
      end)
    end
    assert.equal(403, site:log_in(TOKEN, { Origin = "http://127.0.0.1:1" }).status)
    for _, headers in ipairs {
      { Origin = site.url:sub(1, -2) },
      { Origin = "https://proxy.test", ["X-Forwarded-Host"] = "proxy.test" },
    } do
      headers.Cookie = "other=1; " .. cookie
      assert.equal(200, site:ask("POST /api/jobs/env/resume", nil, headers).status)
    end
  end)

  it("trades a token for a cookie that does not hold it", function()
    local reply, cookie = site:log_in(TOKEN)
    assert.same({ 303, "./" }, { reply.status, reply.headers.location })
    has(reply.headers["set-cookie"], "; HttpOnly; SameSite=Lax")
    assert.is_nil(cookie:find(TOKEN, 1, true))
    has(site:log_in(TOKEN, { ["X-Forwarded-Proto"] = "https" }).headers["set-cookie"], "; Secure")
    assert.same({ 401 }, { site:log_in("wrong").status, (select(2, site:log_in "wrong")) })
  end)

  it("gives every reply a strict policy", function()
    for _, line in ipairs { "GET /", "GET /page/app.js", "GET /api/jobs", "GET /nowhere" } do
      for _, headers in ipairs { {}, bearer(TOKEN) } do
        local received = site:ask(line, nil, headers).headers
        has(received["content-security-policy"], "default-src 'none'; script-src 'self';")
        assert.is_nil(received["content-security-policy"]:find "unsafe")
        assert.equal("nosniff", received["x-content-type-options"])
      end
    end
  end)

  it("keeps the tokens from children, output and the log", function()
    local output =
      site:ask(("GET /api/runs/%d/output.txt"):format(site:enqueue("env", nil, "ok"))).body
    has(output, "EVHOST_RUN_ID=")
    assert.is_nil(output:find "TOKEN=%a+%-token")
    local id = site:enqueue("leak", ('"%s %s"'):format(TOKEN, READ_TOKEN), "ok")
    assert.equal("*** ***\n", site:ask(("GET /api/runs/%d/output.txt"):format(id)).body)
    assert.is_nil(site.child:stderr():find "%-token%-of")
  end)
end)

describe("the dashboard's tokens", function()
  it("reach no child of a host that has no dashboard", function()
    local project = dashboard.project 'io.write(ev.exec { "env" }.stdout)'
    for _, line in ipairs { "jobs.lua", "--workers 1 jobs.lua" } do
      local output = project:expect(0, line)
      has(output, "PATH=")
      assert.is_nil(output:find "%-token%-of")
    end
  end)

  it("are made and kept private if none is set, with a link that logs in once", function()
    local project = commands.project(SCRIPT)
    local site <close> = dashboard.start(project, "dashboard jobs.lua --listen 0")
    local link, path = site.child:await "/%?login=%S+", site.child:await "token in (%S+)"
    local token = shell.read(path):match "%x+"
    assert.equal(
      "600\n700\n",
      (shell.capture(("stat -c %%a %s %s"):format(path, path:match "^.*/")))
    )
    assert.is_nil((site.child:stdout() .. site.child:stderr()):find(token))
    assert.equal(401, site:ask("HEAD " .. link, nil, {}).status)
    local cookie = site:ask("GET " .. link, nil, {}).headers["set-cookie"]:match "^[^;]+"
    assert.equal("operator", site:ask("GET /api/session", nil, { Cookie = cookie }).json.role)
    assert.equal(401, site:ask("GET " .. link, nil, {}).status)

    local again <close> = dashboard.start(project, "--workers 2 --dashboard 0 jobs.lua")
    assert.equal(200, again:ask("GET /api/session", nil, bearer(token)).status)
    assert.is_nil((again.child:stdout() .. again.child:stderr()):find "login=")
    os.execute("chmod 644 " .. path)
    has(select(2, project:expect(1, "dashboard jobs.lua --listen 0")), "other users can get at it")
  end)

  it("lose the white space around them, and must differ", function()
    local project = dashboard.project(SCRIPT)
    project.env.EVHOST_TOKEN = TOKEN .. "\r"
    local site <close> = dashboard.start(project, "dashboard jobs.lua --listen 0")
    assert.equal("operator", site:call("GET /api/session").role)
    project.env.EVHOST_READ_TOKEN = TOKEN
    has(select(2, project:expect(1, "dashboard jobs.lua --listen 0")), "are the same")
  end)

  it("travel over TLS on request", function()
    local pem = certificates.server
    local line = "dashboard jobs.lua --listen 0 --tls-certificate %s --tls-key %s"
    local site <close> =
      dashboard.start(dashboard.project(SCRIPT), line:format(pem.certificate, pem.key))
    local curl = {
      "curl",
      "-si",
      "--noproxy",
      "*",
      "--cacert",
      certificates.ca_file,
      "-d",
      "token=" .. TOKEN,
      site.url,
    }
    has(site.url, "https://")
    has(shell.run(curl).stdout, "SameSite=Lax; Secure")
  end)
end)
