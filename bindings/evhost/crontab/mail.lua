-- MAILTO: sends what a command has printed through `sendmail`.
local account = require "evhost.account"
local ev = require "evhost"
local log = require "evhost.log"
local programs = require "evhost.crontab.programs"

local mail = {}

local PATIENCE = "5m"
local LONGEST_SUBJECT = 200 -- characters
local CHARACTERS_IN_WORD = 5 -- an encoded word may have 75 bytes

mail.NO_SENDMAIL = "there is no sendmail on PATH, or in /usr/sbin or /usr/lib"

---@param env table<string, string> the crontab's variables
---@return string? path
function mail.find_sendmail(env)
  return env.PATH and programs.find("sendmail", env.PATH)
    or programs.find "sendmail"
    or programs.find("sendmail", "/usr/sbin:/usr/lib")
end

---@param text string
---@return string
local function encode_word(text)
  local encoded = text:gsub("[^A-Za-z0-9]", function(byte)
    return ("=%02X"):format(byte:byte())
  end)
  return "=?UTF-8?Q?" .. encoded .. "?="
end

---A header holds only ASCII (RFC 2047).
---@param text string
---@return string
function mail.encode_subject(text)
  text = utf8.len(text) and text or text:gsub("[\x80-\xff]", "?")
  text = text:sub(1, (utf8.offset(text, LONGEST_SUBJECT + 1) or #text + 1) - 1):gsub("%c", " ")
  if not text:find "[\x80-\xff]" then
    return text
  end
  local words, at = {}, 1
  while at <= #text do
    local after = utf8.offset(text, CHARACTERS_IN_WORD + 1, at) or #text + 1
    words[#words + 1], at = encode_word(text:sub(at, after - 1)), after
  end
  return table.concat(words, "\n ")
end

---A variable as the value of a header, with `$NAME` and `${NAME}` expanded as cronie does.
---@param env table<string, string>
---@param name string
---@return string? value unless it is empty
local function header_value(env, name)
  local value = (env[name] or ""):gsub("%${?([%a_][%w_]*)}?", env):gsub("%c", " ")
  return value:find "%S" and value or nil
end

---@param command table as for `ev.exec`
---@param output string
---@return string
local function compose(command, output)
  local env = command.env
  local subject = ("Cron <%s@%s> %s"):format(env.LOGNAME, account.machine(), command[3])
  return table.concat({
    "From: " .. (header_value(env, "MAILFROM") or env.LOGNAME .. " (Cron Daemon)"),
    "To: " .. (header_value(env, "MAILTO") or env.LOGNAME),
    "Subject: " .. mail.encode_subject(subject),
    "MIME-Version: 1.0",
    "Content-Type: " .. (header_value(env, "CONTENT_TYPE") or "text/plain; charset=UTF-8"),
    "Content-Transfer-Encoding: " .. (header_value(env, "CONTENT_TRANSFER_ENCODING") or "8bit"),
    "Auto-Submitted: auto-generated",
    "",
    output,
  }, "\n")
end

---Runs `sendmail` as the command's user, since the crontab may have chosen the program.
---@param command table
---@param output string
---@return string? problem
local function send(command, output)
  local request = { mail.find_sendmail(command.env), "-i", "-t", stdin = compose(command, output) }
  if not request[1] then
    return mail.NO_SENDMAIL
  end
  local from = header_value(command.env, "MAILFROM")
  if from then
    request[4], request[5] = "-f", from:match "<([^<>]*)>" or from
  end
  request.user, request.env, request.cwd = command.user, command.env, command.cwd and "/"
  request.timeout, request.check, request.leave_running = PATIENCE, false, true
  local result, problem = ev.exec(request)
  if result and result.code ~= 0 then
    return ("sendmail exited with status %d: %s"):format(result.code, result.stderr:sub(1, 500))
  end
  return problem
end

---@param command table as for `ev.exec`
---@param next_hook? fun(run: table) the script's own
---@return fun(run: table) hook
function mail.hook(command, next_hook)
  return function(run)
    local problem = run.output ~= "" and send(command, run.output)
    if problem then
      log.error("cannot mail the output: " .. problem, { job = run.name })
    end
    if next_hook then
      next_hook(run)
    end
  end
end

return mail
