---@meta evhost.sqlite

---A thin, blocking binding. Values are integers and strings. `true` is stored as 1, and `false` and
---`nil` as NULL, which is read as an absent field. Internal.
local sqlite = {}

---@class evhost.SqliteConnection
local Connection = {}

---Runs one statement, once for each row. A parameter `:name` is the row's field of that name.
---@param sql string
---@param rows? table[]
---@return table[]? results
---@return string? message
---@return integer? code
function Connection:run(sql, rows) end

---Runs several statements that take no parameters.
---@param sql string
---@return true?
---@return string? message
---@return integer? code
function Connection:script(sql) end

---@return integer pages in the write-ahead log, as of this connection's last commit
function Connection:log_pages() end

---@param untouched? boolean leave the write-ahead log unmerged
function Connection:close(untouched) end

---@param path string of a file that exists, with no links in it, or ":memory:"
---@return evhost.SqliteConnection?
---@return string? message
---@return integer? code
function sqlite.open(path) end

return sqlite
