-- Gets alerts out: by webhook and mail as durable runs, and the heartbeat at once or not at all.
local changes = require "evhost.alert.changes"
local ev = require "evhost"
local internal = require "evhost.internal"
local log = require "evhost.log"
local mail = require "evhost.crontab.mail"

local delivery = {}

local PATIENCE = "30s"

-- With waits that double from a second up to ten minutes, that is about a day.
local RETRIES = 200

---@param given evhost.AlertOptions
---@return string? problem
function delivery.problem(given)
  for _, name in ipairs { "webhook", "heartbeat" } do
    if given[name] and not given[name]:lower():find "^https?://[^%s%c]+$" then
      return ("option '%s' must be a URL that begins with http:// or https://"):format(name)
    end
  end
  if given.mail and not given.mail:find "^[^%c]*[%w][^%c]*$" then
    return "option 'mail' must be addresses on one line"
  elseif given.mail and ev.mode == "script" and not mail.find_sendmail {} then
    log.warn("ev.alert cannot send mail: " .. mail.NO_SENDMAIL)
  end
  return not next(given) and "give at least one of 'webhook', 'mail' and 'heartbeat'" or nil
end

---A URL is often all the password that its service has, so no message has it.
---@param request table
---@return string? problem
local function fetch(request)
  request.timeout = PATIENCE
  local response, problem = require("evhost.http").request(request)
  if not response then
    return (tostring(problem):gsub(request.url:gsub("%p", "%%%0"), "its URL"))
  end
  return response.status >= 300 and "it answered with status " .. response.status or nil
end

local senders = {}

---@param url string
---@param message evhost.alert.Message
function senders.webhook(url, message)
  -- Chat services read <...> as a link or a call to everyone, and an error's text must stay text.
  message.text = message.text:gsub("<([!@#h])", "< %1")
  return fetch { url = url, json = message }
end

---@param address string
---@param message evhost.alert.Message
function senders.mail(address, message)
  local sendmail = mail.find_sendmail {}
  if not sendmail then
    return mail.NO_SENDMAIL
  end
  local text = table.concat({
    "To: " .. address,
    "Subject: " .. mail.encode_subject(message.text),
    "MIME-Version: 1.0",
    "Content-Type: text/plain; charset=UTF-8",
    "Content-Transfer-Encoding: 8bit",
    "Auto-Submitted: auto-generated",
    "",
    log.escape(message.text),
    "",
  }, "\n")
  local command = { sendmail, "-i", "-t", stdin = text, timeout = PATIENCE, leave_running = true }
  return (select(2, ev.exec(command)))
end

---@param given evhost.AlertOptions
---@return evhost.Job
function delivery.declare(given)
  local job = ev.job {
    name = changes.JOB,
    retry = { times = RETRIES, backoff = "1s", max_backoff = "10m" },
    run = function(run)
      local by = run.payload.by
      if not given[by] then
        run:fail(("ev.alert has no '%s' any more"):format(by))
      end
      local problem = senders[by](given[by], run.payload.message)
      if problem then
        error(("the %s failed: %s"):format(by, problem), 0)
      end
    end,
  }
  job:unref()
  return job
end

---The lock keeps a recovery from overtaking the alert that is still being retried.
---@param job evhost.Job
---@param given evhost.AlertOptions
---@param message evhost.alert.Message
function delivery.enqueue(job, given, message)
  message.text = internal.mask(message.text)
  for _, by in ipairs { "webhook", "mail" } do
    if given[by] then
      local options = { key = by .. " " .. message.number, unique_for = "30d" }
      options.lock = changes.JOB .. " " .. by
      job:enqueue({ by = by, message = message }, options)
    end
  end
end

---@param url string
local function beat(url)
  local problem = fetch { url = url }
  if problem then
    log.warn("the heartbeat of ev.alert failed: " .. problem)
  end
end

---@param url string
function delivery.beat(url)
  internal.hide(ev.spawn(beat, url))
end

return delivery
