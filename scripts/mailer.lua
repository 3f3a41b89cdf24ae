-- Sends the mail that other programs enqueue, at most 30 messages a minute over all hosts.
--
--   MAIL_FROM=shop@example.org evhost --name mailer mailer.lua
--   evhost enqueue mailer.lua mail '{"to": "ada@example.org", "subject": "Hi", "text": "Hello"}'
local crypto = require "evhost.crypto"
local ev = require "evhost"

local FROM = os.getenv "MAIL_FROM" or "shop@example.org"
local SENDMAIL = os.getenv "SENDMAIL" or "/usr/sbin/sendmail"

-- Exit statuses of sendmail that no retry would change: bad data, no such user, no such host.
local FOR_GOOD = { [65] = true, [67] = true, [68] = true }

local function problem_with(mail)
  if type(mail) ~= "table" or type(mail.subject) ~= "string" or type(mail.text) ~= "string" then
    return "the payload needs 'to', 'subject' and 'text'"
  elseif type(mail.to) ~= "string" or not mail.to:find "^%w[%w.+_'-]*@[%w.-]+$" then
    return "'to' must be one address"
  end
  return nil
end

-- Encoded (RFC 2047), a subject can hold any text, and cannot add a header.
local function encode_subject(text)
  local words = {}
  for part in text:gsub("%c", " "):gmatch(("[^\x80-\xbf]?[\x80-\xbf]*"):rep(10)) do
    words[#words + 1] = ("=?UTF-8?B?%s?="):format(crypto.base64(part))
  end
  return table.concat(words, "\n ")
end

local function compose(mail)
  return table.concat({
    "From: " .. FROM,
    "To: " .. mail.to,
    "Subject: " .. encode_subject(mail.subject),
    "MIME-Version: 1.0",
    "Content-Type: text/plain; charset=UTF-8",
    "Content-Transfer-Encoding: 8bit",
    "",
    mail.text,
  }, "\n")
end

ev.job {
  name = "mail",
  rate = { limit = 30, per = "1m" },
  concurrency = 4,
  timeout = "2m",
  retry = { times = 8, backoff = "1m", max_backoff = "1h" },
  run = function(run)
    local mail = run.payload
    local problem = problem_with(mail)
    if problem then
      run:fail(problem)
    end
    -- sendmail may leave the delivery to a process in the background.
    local request = { SENDMAIL, "-i", "-f", FROM, "--", mail.to, leave_running = true }
    request.stdin, request.check = compose(mail), false
    local result = assert(ev.exec(request))
    problem = ("sendmail exited with status %d: %s"):format(result.code, result.stderr)
    if FOR_GOOD[result.code] then
      run:fail(problem)
    end
    return result.code == 0, problem
  end,
}

ev.run() -- for plain lua5.4; the evhost command does it anyway
