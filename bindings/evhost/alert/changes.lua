-- What there is to tell, from what has been told and how things stand. It touches nothing.
local words = require "evhost.storage.words"

local changes = {}

---The job that delivers. An alert about its failures would take the same broken way.
changes.JOB = "evhost-alert"

local HOUR, DAY = 3600, 86400

-- A job that has turned bad this often, with under an hour between, stays bad for a while.
local MOST_RELAPSES, HELD_FOR = 3, 900

-- More changes of one kind at once go into one message.
local MOST_MESSAGES, MOST_NAMED = 5, 20

local LOST_KEPT_FOR = 30 * DAY

---@class evhost.alert.Message
---@field number integer
---@field event "bad"|"recovered"|"host_lost"|"host_back"
---@field text string
---@field service string
---@field time number
---@field job? string
---@field host? string
---@field count? integer of the jobs or hosts, if it is about several

---@class evhost.alert.Told
---@field number integer of the last message
---@field jobs table<string, { since: number, relapses: integer, is_over: boolean? }>
---@field lost table<string, number> when each host died, by name, until one of that name is back
---@field deaths table<string, true> the ids of the dead hosts that have been seen
---@field pending evhost.alert.Message[]

local SEVERAL = {
  bad = "%d jobs are in trouble: %s",
  recovered = "%d jobs have recovered: %s",
  host_lost = "%d hosts are lost: %s",
  host_back = "%d hosts are back: %s",
}

---@param told evhost.alert.Told
---@param health evhost.Health
---@param say fun(event: string, subject: string, text: string)
---@return table jobs
local function compare_jobs(told, health, say)
  local jobs, now = {}, health.now
  for name, was in pairs(told.jobs) do
    local is_held = was.relapses >= MOST_RELAPSES and now - was.since < HELD_FOR
    if was.is_over then
      jobs[name] = now - was.since < HOUR and was or nil
    elseif health.bad[name] or is_held then
      jobs[name] = was
    else
      jobs[name] = { since = now, relapses = was.relapses, is_over = true }
      say("recovered", name, ("job %s has recovered"):format(name))
    end
  end
  for name, problem in pairs(health.bad) do
    local was = jobs[name]
    if name ~= changes.JOB and (not was or was.is_over) then
      jobs[name] = { since = now, relapses = was and was.relapses + 1 or 0 }
      say("bad", name, ("job %s: %s"):format(name, problem))
    end
  end
  return jobs
end

---@param told evhost.alert.Told
---@param health evhost.Health
---@param say fun(event: string, subject: string, text: string)
---@return table lost
---@return table deaths
local function compare_hosts(told, health, say)
  local lost, deaths = {}, {}
  for name, since in pairs(told.lost) do
    lost[name] = health.now - since < LOST_KEPT_FOR and since or nil
  end
  for _, host in ipairs(health.lost) do
    deaths[host.id] = true
    if not told.deaths[host.id] and health.now - host.ended < DAY then
      lost[host.name] = math.max(lost[host.name] or host.ended, host.ended)
      local text = "host %s is lost: pid %d on %s has died"
      say("host_lost", host.name, text:format(host.name, host.pid, host.machine))
    end
  end
  for _, host in ipairs(health.live) do
    if lost[host.name] and host.started >= lost[host.name] then
      lost[host.name] = nil
      say(
        "host_back",
        host.name,
        ("host %s has recovered: it is back as pid %d"):format(host.name, host.pid)
      )
    end
  end
  return lost, deaths
end

---@param event string
---@param news { subject: string, text: string }[]
---@return table[] messages
local function group(event, news)
  table.sort(news, function(a, b)
    return a.subject < b.subject
  end)
  local messages, names = {}, {}
  for i, one in ipairs(news) do
    messages[i] = { text = one.text, [event:find "^host" and "host" or "job"] = one.subject }
    names[i] = i <= MOST_NAMED and one.subject or nil
  end
  if #news <= MOST_MESSAGES then
    return messages
  end
  local list = table.concat(names, ", ") .. (#news > MOST_NAMED and ", ..." or "")
  return { { text = SEVERAL[event]:format(#news, list), count = #news } }
end

---@param told? evhost.alert.Told
---@param health evhost.Health
---@return evhost.alert.Told? next nil if there is nothing new to tell
function changes.next(told, health)
  told = told or { number = 0, jobs = {}, lost = {}, deaths = {}, pending = {} }
  local news = { host_lost = {}, bad = {}, recovered = {}, host_back = {} }
  local function say(event, subject, text)
    table.insert(news[event], { subject = subject, text = text })
  end
  local jobs, lost, deaths = compare_jobs(told, health, say), compare_hosts(told, health, say)
  local number, pending = told.number, table.move(told.pending, 1, #told.pending, 1, {})
  local service = health.namespace:match "[^/]*$"
  for _, event in ipairs { "host_lost", "bad", "recovered", "host_back" } do
    for _, message in ipairs(group(event, news[event])) do
      number = number + 1
      message.number, message.event, message.time = number, event, health.now
      message.text = words.as_utf8(service .. ": " .. message.text)
      message.service = words.as_utf8(health.namespace)
      pending[#pending + 1] = message
    end
  end
  return number > told.number
      and { number = number, jobs = jobs, lost = lost, deaths = deaths, pending = pending }
    or nil
end

---@param told? evhost.alert.Told
---@param number integer the messages up to this one have their runs
---@return evhost.alert.Told?
function changes.without(told, number)
  while told and told.pending[1] and told.pending[1].number <= number do
    table.remove(told.pending, 1)
  end
  return told
end

return changes
