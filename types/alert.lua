---@meta

---@class evhost
local ev = {}

---@class evhost.AlertOptions
---@field webhook? string a URL that gets JSON, whose `text` suits chat services
---@field mail? string addresses, reached through `sendmail`
---@field heartbeat? string a URL that is fetched each minute while no job is bad

---Tells once when a job's health turns bad or a host is lost, and once when it recovers.
---@param options evhost.AlertOptions
function ev.alert(options) end
