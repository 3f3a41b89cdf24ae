---@meta evhost.postgres

---A blocking binding for the store. Failures raise. Internal.
local postgres = {}

---@param url string
---@return evhost.SqlConnection
function postgres.connect(url) end

---One array parameter for each column of a flat list of rows.
---@param rows any[]
---@param ... "bigint"|"text"|"bytea"
---@return string ...
function postgres.columns(rows, ...) end

return postgres
