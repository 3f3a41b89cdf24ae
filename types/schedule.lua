---@meta evhost.schedule

---Cron expressions, time zones and date-times.
local schedule = {}

---@class evhost.Zone
local Zone = {}

---The IANA name, such as "Europe/Berlin". `schedule.zone` accepts it.
---@return string
function Zone:name() end

---Shows a time on this zone's clock, by default as `2027-03-28T03:00:00+02:00`.
---@param time number Unix time
---@param format? string as for `strftime`
---@return string
function Zone:format(time, format) end

---Reads a date-time such as "2027-03-28 14:30", in this zone unless the text gives an offset.
---@param text string
---@return integer? time Unix time
---@return string? message
function Zone:parse(text) end

---@class evhost.Cron
local Cron = {}

---The first occurrence later than `after`, or nil if there is none.
---@param after number Unix time
---@param zone evhost.Zone
---@return integer? time
function Cron:next(after, zone) end

---Counts the occurrences later than `after`, up to and including `upto`.
---@param after number Unix time
---@param upto number Unix time
---@param zone evhost.Zone
---@return integer count
---@return integer? last the latest of them
function Cron:count(after, upto, zone) end

---The zone of an IANA name, in any letter case, or, with no name, the local zone.
---@param name? string
---@return evhost.Zone? zone
---@return string? message
function schedule.zone(name) end

---Reads a cron expression of five fields, six with seconds first, or seven with the year last.
---@param expression string
---@return evhost.Cron? cron
---@return string? message
---@return "never"? code for one that is well formed, but matches no date
function schedule.cron(expression) end

return schedule
