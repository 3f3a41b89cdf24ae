---@meta evhost.statefile

---Blocking calls on the files of a state. Internal.
local statefile = {}

---@class evhost.FileFacts
---@field kind "file"|"folder"|"other"
---@field size integer
---@field inode integer
---@field owner integer
---@field mode integer

---An open file. Its locks end when it is closed or its process ends, and at no other time.
---@class evhost.FileHandle
local Handle = {}

---Takes a shared lock on one byte.
---@param offset integer
function Handle:share(offset) end

---Waits for the only lock on one byte.
---@param offset integer
function Handle:lock(offset) end

---Whether another open file has a lock on any of these bytes.
---@param offset integer
---@param length? integer by default 1
---@return boolean
function Handle:held(offset, length) end

---Forgets the changes that a watch has seen.
function Handle:drain() end

---@return integer
function Handle:getfd() end

function Handle:close() end

---Makes the file and its folders, private to the user, unless it is there.
---@param path string
---@return true?
---@return string? message
function statefile.create(path) end

---@param path string
---@param of_link? boolean describe a link, and not its target
---@return evhost.FileFacts?
---@return string? message
---@return integer? errno
function statefile.status(path, of_link) end

---@param path string
---@return string? real with links followed; nil if there is no such file
function statefile.real_path(path) end

---@param folder string
---@return string[] names none if it cannot be read
function statefile.list(folder) end

---@return integer uid
function statefile.user() end

---@param path string
---@param writable? boolean
---@return evhost.FileHandle?
---@return string? message
function statefile.open(path, writable) end

---A handle that is readable once the file has been written to or removed.
---@param path string
---@return evhost.FileHandle?
---@return string? message
function statefile.watch(path) end

return statefile
