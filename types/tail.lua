---@meta evhost.tail

---Files, for ev.follow. Not for scripts.
local tail = {}

---@class evhost.tail.Status
---@field id string tells it from a later file with its inode
---@field inode integer
---@field size integer
---@field born integer in nanoseconds; 0 if unknown
---@field modified integer in nanoseconds

---@class evhost.tail.Reader
local Reader = {}

---Takes what `fill` has read, giving false for a line over the limit and nothing at the end.
---@param limit number
---@return fun(): string|false|nil, string?
function Reader:lines(limit) end

---@return "more"|"end"|"rewritten"|nil outcome
---@return string? reason
function Reader:fill() end

---@param offset integer
---@return boolean is_long_enough
function Reader:seek(offset) end

---@return integer offset of the next line
---@return integer buffered bytes after it
function Reader:position() end

---Drops the unfinished line that `lines` has come to.
function Reader:discard() end

---The first bytes of the file, as of the last read.
---@return string
function Reader:head() end

---@return string
function Reader:cursor() end

---@return evhost.tail.Status
function Reader:status() end

function Reader:close() end

---@param path string
---@return evhost.tail.Reader? reader
---@return string? reason
---@return string? code
function tail.open(path) end

---@param path string
---@return evhost.tail.Status? status of a regular file
---@return string? reason
---@return string? code
function tail.status(path) end

---Whether it exists, on a file system that is known to tell of every change.
---@param path string
---@return boolean
function tail.is_local(path) end

---@param folder string
---@param prefix string of the names that are wanted
---@return string[]? names
---@return string? reason
---@return string? code
function tail.list(folder, prefix) end

---@param path string
---@return string? path with no links in it
function tail.resolve(path) end

return tail
