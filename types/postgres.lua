---@meta evhost.postgres

---A thin binding of libpq's pipeline mode, with the values of evhost.sqlite. A failure gives a
---message and a SQLSTATE, or "silent", and leaves the connection unusable. Internal.
local postgres = {}

---@class evhost.PostgresConnection
local Connection = {}

---Queues a statement. Each parameter is an array: one field of all the rows.
---@param sql string
---@param rows? table[]
---@param fields? string[] for each parameter, the field's name and then its type
---@return table[]? results filled by `wait`
---@return string? message
---@return string? code
function Connection:send(sql, rows, fields) end

---Waits for all that is queued.
---@param patience_ms integer the longest silence
---@return true?
---@return string? message
---@return string? code
function Connection:wait(patience_ms) end

---Whether another connection has sent a NOTIFY with this payload, or with none.
---@param payload string
---@return boolean?
---@return string? message
---@return string? code
function Connection:notified(payload) end

---@return integer
function Connection:getfd() end

function Connection:close() end

---@param url string
---@param seconds integer how long it may take
---@return evhost.PostgresConnection?
---@return string? message
---@return string? code
function postgres.connect(url, seconds) end

return postgres
