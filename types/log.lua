---@meta evhost.log

---`job` names the line's job and `traceback` follows it. Others are added as name=value.
---@alias evhost.LogFields table<string, any>

---The host's log on standard error: one line an event, and never a wait for its reader.
local log = {}

---@param message any
---@param fields? evhost.LogFields
function log.info(message, fields) end

---@param message any
---@param fields? evhost.LogFields
function log.warn(message, fields) end

---@param message any
---@param fields? evhost.LogFields
function log.error(message, fields) end

---Makes control characters visible, so that text can't forge a line or drive a terminal.
---@param text string
---@return string
function log.escape(text) end

---@param format "text"|"json"
function log.set_format(format) end

return log
