---@meta evhost.sqlite

---A blocking binding for the store. Failures raise. Internal.
local sqlite = {}

---Values are integers, strings, and false for NULL. Rows are run together in one flat list.
---@class evhost.SqlConnection
---@field query fun(self, sql: string, ...: integer|string|false): any[]
---@field script fun(self, sql: string) several statements, with no parameters
---@field close fun(self, untouched?: boolean)

---@class evhost.SqliteConnection: evhost.SqlConnection
---@field each fun(self, sql: string, rows: any[], ...: integer|string): any[] once a row, after the fixed parameters
---@field path fun(self): string
---@field flush fun(self) writes out what the open transaction has changed

---@class evhost.LockFile
---@field take fun(self, number: integer)
---@field held fun(self, number: integer): boolean whether another holder has it
---@field close fun(self)

---@param path string of a file that exists
---@return evhost.SqliteConnection
function sqlite.open(path) end

---Makes a file and its folders, private to the user, unless it is there.
---@param path string
function sqlite.create(path) end

---@param path string
---@return integer? bytes
---@return string? message also if it is not a regular file
---@return integer? errno
function sqlite.size(path) end

---@param path string
---@param writable boolean
---@return evhost.LockFile
function sqlite.locks(path, writable) end

return sqlite
