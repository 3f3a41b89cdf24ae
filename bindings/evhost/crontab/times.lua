-- Rewrites the time fields of each cron as the expression that means the same to `ev.job`.
local hash = require "evhost.storage.hash"
local quote = require "evhost.crontab.quote"
local schedule = require "evhost.schedule"

local times = {}

---@class (private) evhost.CrontabField
---@field title string
---@field least integer
---@field most integer
---@field names? string

local MINUTE, DAY, WEEKDAY = 1, 3, 5
local LATE_SUNDAY, SHORTEST_MONTH = 7, 28

---@type evhost.CrontabField[]
local FIELDS = {
  { title = "minute", least = 0, most = 59 },
  { title = "hour", least = 0, most = 23 },
  { title = "day of month", least = 1, most = 31 },
  {
    title = "month",
    least = 1,
    most = 12,
    names = "jan feb mar apr may jun jul aug sep oct nov dec",
  },
  { title = "day of week", least = 0, most = 6, names = "sun mon tue wed thu fri sat" },
}

---@param at integer
---@param word string
---@return integer?
local function value_of(at, word)
  local field = FIELDS[at]
  local place = word:find "^%a%a%a" and (field.names or ""):find(word:sub(1, 3):lower(), 1, true)
  return place and field.least + place // 4 or word:find "^%d%d?%d?$" and tonumber(word) or nil
end

---@param at integer
---@param text string
---@param reason string
---@return string
local function bad_field(at, text, reason)
  return ("bad %s field %s: %s"):format(FIELDS[at].title, quote(text), reason)
end

---A job's range wraps. These crons run nothing for such a range, or refuse it.
---@param fields string[]
---@return string? problem
local function find_backward_range(fields)
  for at = MINUTE, WEEKDAY do
    for from, to in fields[at]:gmatch "%f[%w](%w+)%-(%w+)" do
      local first, last = value_of(at, from), value_of(at, to)
      local is_from_or_to_sunday = at == WEEKDAY and (first == LATE_SUNDAY or last == 0)
      if first and last and first > last and not is_from_or_to_sunday then
        local reason = "the range runs backwards; write it as two, or use dialect 'busybox'"
        return bad_field(at, fields[at], reason)
      end
    end
  end
  return nil
end

---One value of `10~40`; or for `10~40/5`, a range that begins at one of its first five.
---@param at integer
---@param item string
---@param chance integer
---@return string?
local function choose(at, item, chance)
  local field = FIELDS[at]
  local from, to, rest = item:match "^(%w*)~(%w*)(.*)"
  if not from then
    return nil
  end
  local first = from == "" and field.least or value_of(at, from)
  local last = to == "" and field.most or value_of(at, to)
  local step = tonumber(rest:match "^/0*([1-9]%d?%d?)$")
  local most = at == WEEKDAY and LATE_SUNDAY or field.most
  if not (first and last and field.least <= first and first <= last and last <= most) then
    return nil
  elseif step then
    return ("%d-%d/%d"):format(first + chance % math.min(step, last - first + 1), last, step)
  elseif at == DAY and first <= SHORTEST_MONTH then -- the choice lasts, so every month must have it
    last = math.min(last, SHORTEST_MONTH)
  end
  return rest == "" and tostring(first + chance % (last - first + 1)) or nil
end

---@param fields string[]
---@param name string
---@return string? problem
local function read_vixie(fields, name)
  local problem = find_backward_range(fields)
  for at = MINUTE, WEEKDAY do
    local typed, nth = fields[at], 0
    fields[at] = typed:gsub("[^,]+", function(item)
      if not item:find("~", 1, true) then
        return nil
      end
      nth = nth + 1
      local chosen = choose(at, item, hash(("%d %d %s"):format(at, nth, name)))
      local reason = "expected LOW~HIGH or LOW~HIGH/STEP, within %d to %d"
      problem = problem
        or not chosen and bad_field(at, typed, reason:format(FIELDS[at].least, FIELDS[at].most))
        or nil
      return chosen
    end)
  end
  return problem
end

---Our day fields combine by AND if either begins with a star, and else by OR.
---@param fields string[]
---@param is_any_day boolean
---@param is_any_weekday boolean
local function combine_days_by_or(fields, is_any_day, is_any_weekday)
  if is_any_day or is_any_weekday then
    fields[is_any_day and DAY or WEEKDAY] = "*"
    return
  end
  for _, at in ipairs { DAY, WEEKDAY } do
    fields[at] = fields[at]:gsub("^[*?]", FIELDS[at].least .. "-" .. FIELDS[at].most)
  end
end

---@param fields string[]
---@return string? problem
local function read_supercronic(fields)
  local function is_any(at)
    return ("," .. fields[at] .. ","):find ",[*?]," ~= nil
  end
  local problem = find_backward_range(fields)
  -- A field that is replaced has to be checked first.
  for _, at in ipairs { DAY, WEEKDAY } do
    if is_any(at) and #fields[at] > 1 then
      local _, message, code = schedule.cron(table.concat(fields, " "))
      problem = problem or not code and message or nil
    end
  end
  combine_days_by_or(fields, is_any(DAY), is_any(WEEKDAY))
  return problem
end

---The values of a day field as BusyBox counts them: from 0, in the month too.
---@param at integer
---@param text string
---@return integer[]? values in order
local function list_busybox_days(at, text)
  local size, is_listed = FIELDS[at].most + 1, {}
  for item in (text .. ","):gmatch "([^,]*)," do
    local range, rest = item:match "^([^/]*)(.*)"
    local from, to = range:match "^(%w+)%-(%w+)$"
    local first = range == "*" and 0 or value_of(at, from or range:match "^%w+$" or "")
    local last = range == "*" and size - 1 or value_of(at, to or range)
    local step = rest == "" and 1 or tonumber(rest:match "^/0*([1-9]%d?%d?)$")
    local is_whole_week = at == WEEKDAY and last == LATE_SUNDAY and first and first <= 1
    if not (first and last and step and first <= size and (last < size or is_whole_week)) then
      return nil
    end
    for value = first, last < first and last + size or last, step do
      is_listed[value % size] = true
    end
  end
  local values = {}
  for value = 0, size - 1 do
    values[#values + 1] = is_listed[value] and value or nil
  end
  return values
end

---@param fields string[]
---@return string? problem
local function read_busybox(fields)
  for at = MINUTE, WEEKDAY do -- a step after a single value adds no other
    fields[at] = ("," .. fields[at]):gsub("(,%w+)/0*[1-9]%d*", "%1"):sub(2)
  end
  local days, weekdays =
    list_busybox_days(DAY, fields[DAY]), list_busybox_days(WEEKDAY, fields[WEEKDAY])
  if not (days and days[#days] > 0) then
    return bad_field(DAY, fields[DAY], "expected 1 to 31")
  elseif not weekdays then
    return bad_field(WEEKDAY, fields[WEEKDAY], "expected 0 (Sunday) to 6, or a name such as MON")
  end
  if days[1] == 0 or fields[DAY]:find "/" then
    fields[DAY] = table.concat(days, ",", days[1] == 0 and 2 or 1)
  end
  combine_days_by_or(fields, #days > FIELDS[DAY].most, #weekdays > FIELDS[WEEKDAY].most)
  return nil
end

---@type table<string, fun(fields: string[], name: string): string?>
local READERS =
  { user = read_vixie, system = read_vixie, busybox = read_busybox, supercronic = read_supercronic }

---@class evhost.CrontabTimes
---@field typed? string the fields, with one space between them and no year that is a star
---@field cron? string for `ev.job`; nil if no date ever matches
---@field problem? string

---@param typed string
---@param expression string
---@return evhost.CrontabTimes
local function checked(typed, expression)
  local cron, problem, code = schedule.cron(expression)
  return { typed = typed, cron = cron and expression, problem = code ~= "never" and problem or nil }
end

---@param text string a nickname, or time fields
---@param dialect evhost.CrontabDialect
---@param name string the job's, which decides what `~` stands for
---@return evhost.CrontabTimes
function times.read(text, dialect, name)
  local fields = {}
  for field in text:gmatch "%S+" do
    fields[#fields + 1] = field
  end
  if text:find "^@" and fields[1]:lower() == "@reboot" then
    return { typed = "@reboot", cron = "@reboot" }
  elseif text:find "^@" then
    return checked(fields[1], fields[1])
  elseif #fields < #FIELDS then
    return { problem = "expected five time fields and a command, or NAME=value" }
  elseif #fields > #FIELDS and dialect ~= "supercronic" then
    local problem = "%s looks like a further time field; seconds and years need dialect %s"
    return { problem = problem:format(quote(fields[#fields]), "'supercronic'") }
  end
  local year = #fields > #FIELDS and table.remove(fields) or "*"
  local second = #fields > #FIELDS and table.remove(fields, 1) or nil
  if not year:find "^[*?]" and not year:find "^%d%d%d%d" then
    local problem = "bad year field %s: expected 1970 to 2099 (seconds need seven fields)"
    return { problem = problem:format(quote(year)) }
  end
  local has_years = not year:find "^[*?]$"
  local before = second and second .. " " or has_years and "0 " or ""
  local after = has_years and " " .. year or ""
  local typed = before .. table.concat(fields, " ") .. after
  local problem = READERS[dialect](fields, name)
  return problem and { problem = problem }
    or checked(typed, before .. table.concat(fields, " ") .. after)
end

return times
