-- The lines of a crontab that set a variable.
local quote = require "evhost.crontab.quote"
local schedule = require "evhost.schedule"

local variables = {}

local LONGEST_DELAY = 24 * 60

---@param text string
---@return string? text nil if it opens a quote and does not end by closing it
local function unquote(text)
  if text:find "^['\"]" then
    return (select(2, text:match "^(.)(.*)%1$"))
  end
  return text
end

---@param name string
---@param value string
---@return string? problem
local function check(name, value)
  if name == "CRON_TZ" and value ~= "" then
    return (select(2, schedule.zone(value)))
  elseif name == "TZ" and value:find "%s" then
    return "a zone cannot share a line with a schedule; set CRON_TZ on a line of its own"
  elseif name == "SHELL" and value == "" then
    return "SHELL is empty"
  end
  return nil
end

---@param value? string of RANDOM_DELAY
---@return integer? seconds nil if it is not what cronie takes
function variables.delay(value)
  local minutes = value and tonumber(value:match "^%d+")
  return minutes and minutes <= LONGEST_DELAY and 60 * minutes or nil
end

---@param reader evhost.CrontabReader
---@param name string
---@param value string
local function set(reader, name, value)
  if reader.env_in_use and not reader.rules.shares_variables then
    local copy = {}
    for key, earlier in pairs(reader.env) do
      copy[key], reader.copies = earlier, reader.copies + 1
    end
    reader.env, reader.env_in_use = copy, false
  end
  reader.env[name] = value
end

---@param reader evhost.CrontabReader
---@param quoted_name string
---@param quoted_value string
---@return string? problem
---@return string? warning
function variables.read(reader, quoted_name, quoted_value)
  local rules = reader.rules
  if rules.has_trailing_comments then
    quoted_value = quoted_value:match "^[^%s#]*"
  end
  local name, value = unquote(quoted_name), unquote(quoted_value)
  value = value or reader.dialect == "supercronic" and quoted_value or nil
  if not name or name == "" or name:find "[^!-~]" then
    return "bad variable name " .. quote(quoted_name)
  elseif rules.only_variables and not rules.only_variables[name] then
    return nil, quote(name) .. " is ignored: BusyBox reads only MAILTO, PATH and SHELL"
  elseif not value then
    return ("the value of %s opens a quote, so it must end with that quote"):format(quote(name))
  end
  local problem = check(name, value)
  if problem then
    return problem
  end
  set(reader, name, value)
  if name == "RANDOM_DELAY" and rules.is_vixie and value ~= "" and not variables.delay(value) then
    return nil, ("RANDOM_DELAY is ignored: expected 0 to %d minutes"):format(LONGEST_DELAY)
  elseif name == "MAILTO" and value ~= "" and not rules.sends_mail then
    return nil, "MAILTO sends no mail in this dialect; output goes to the log and the history"
  end
  return nil
end

return variables
