-- A headless Chromium, driven through ChromeDriver.
local http = require "socket.http"
local json = require "evhost.json"
local ltn12 = require "ltn12"
local shell = require "spec.support.shell"

local browser = { ENTER = "\u{E007}", ESCAPE = "\u{E00C}", TAB = "\u{E004}" }

local FLAGS = "headless disable-gpu disable-quic no-first-run disable-background-networking "
  .. "disable-component-update disable-sync disable-dev-shm-usage hide-scrollbars"

local Browser = {}
Browser.__index = Browser

-- A command of WebDriver: its value, or nil and the error.
function Browser:try(method, path, fields)
  local body, pieces = fields and json.encode(fields) or "", {}
  local _, status = assert(http.request {
    url = self.url .. path,
    method = method,
    headers = { ["Content-Type"] = "application/json", ["Content-Length"] = #body },
    source = ltn12.source.string(body),
    sink = ltn12.sink.table(pieces),
  })
  local value = json.decode(table.concat(pieces)).value
  if status ~= 200 then
    return nil, value.message
  end
  return value
end

function Browser:post(path, fields)
  local value, problem = self:try("POST", path, fields or {})
  return problem and error(problem, 2) or value
end

-- `zone` is the time zone of its clock.
function browser.start(zone)
  local driver = shell.start({ "chromedriver", "--port=0" }, { env = { TZ = zone or "UTC" } })
  local port = driver:await "successfully on port (%d+)"
  local self = setmetatable({ driver = driver, url = "http://127.0.0.1:" .. port }, Browser)
  local flags = { "--user-data-dir=" .. shell.folder() }
  for flag in FLAGS:gmatch "%S+" do
    flags[#flags + 1] = "--" .. flag
  end
  flags[#flags + 1] = shell.capture "id -u" == "0\n" and "--no-sandbox" or nil
  local wanted = { ["goog:chromeOptions"] = { args = flags } }
  wanted["goog:loggingPrefs"] = { browser = "ALL" }
  local session = self:post("/session", { capabilities = { alwaysMatch = wanted } })
  self.url = self.url .. "/session/" .. session.sessionId
  self:resize(1280, 900)
  return self
end

function Browser:close()
  self:try("DELETE", "")
  self.driver:signal "TERM"
  self.driver:wait()
end
Browser.__close = Browser.close

-- A command of Chromium's own protocol.
function Browser:devtools(command, fields)
  return self:post("/goog/cdp/execute", { cmd = command, params = fields })
end

function Browser:resize(width, height, scale)
  local metrics = { width = width, height = height, deviceScaleFactor = scale or 1, mobile = false }
  self:devtools("Emulation.setDeviceMetricsOverride", metrics)
end

function Browser:open(url)
  self:post("/url", { url = url })
end

-- Runs the body of a JavaScript function, which finds the rest in `arguments`.
function Browser:run(code, ...)
  return self:post("/execute/sync", { script = code, args = json.array { ... } })
end

-- The text of all that the selector matches, a line each.
function Browser:text(selector)
  local code =
    "return [...document.querySelectorAll(arguments[0])].map(e => e.innerText).join('\\n')"
  return self:run(code, selector)
end

-- Waits until that text has `part` in it, and returns it.
function Browser:await(selector, part)
  local text
  local is_there = pcall(shell.eventually, function()
    text = self:text(selector)
    return text:find(part, 1, true)
  end)
  return is_there and text or error(("no %q in %s, but:\n%s"):format(part, selector, text), 2)
end

-- Waits until `condition`, an expression in JavaScript, holds.
function Browser:await_that(condition)
  shell.eventually(function()
    return self:run(("return Boolean(%s)"):format(condition))
  end, condition)
end

local FIND = [[return [...document.querySelectorAll(arguments[0])]
  .find(e => e.textContent.includes(arguments[1])) ?? false]]

-- Sends a command to the first match that has `label` in its text, once there is one.
function Browser:act_on(selector, label, command, fields)
  shell.eventually(function()
    local element = self:run(FIND, selector, label)
    local path = element and ("/element/%s/%s"):format(select(2, next(element)), command)
    return path and self:try("POST", path, fields)
  end, ("%s on %s %q"):format(command, selector, label))
end

function Browser:click(selector, label)
  self:act_on(selector, label or "", "click", {})
end

function Browser:type(selector, keys)
  self:act_on(selector, "", "value", { text = keys })
end

-- Presses each key, wherever the focus is.
function Browser:press(keys)
  local presses = {}
  for key in keys:gmatch(utf8.charpattern) do
    presses[#presses + 1] = { type = "keyDown", value = key }
    presses[#presses + 1] = { type = "keyUp", value = key }
  end
  self:post("/actions", { actions = { { type = "key", id = "keyboard", actions = presses } } })
end

-- The errors of scripts and breaches of the content security policy since the last call.
function Browser:errors()
  local errors = {}
  for _, entry in ipairs(self:post("/se/log", { type = "browser" })) do
    local is_error = entry.level == "SEVERE" and entry.source ~= "network"
    errors[#errors + 1] = is_error and entry.message or nil
  end
  return errors
end

-- A PNG file's bytes.
function Browser:screenshot()
  return assert(require("evhost.crypto").from_base64(assert(self:try("GET", "/screenshot"))))
end

return browser
