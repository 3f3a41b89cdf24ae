---@meta evhost.fs

---Files and folders, off the loop. Every call waits.
local fs = {}

---@class evhost.FileInfo
---@field type "file"|"directory"|"link"|"fifo"|"socket"|"device"
---@field size integer bytes
---@field mtime number Unix seconds
---@field mode string octal digits, such as "644"
---@field uid integer
---@field gid integer
---@field inode integer

---The sorted names in a folder.
---@param path string
---@return string[]? names
---@return string? message
---@return string? code
function fs.list(path) end

---Iterates over all that is under a folder, in order. It follows no link, and raises on failure.
---@param path string
---@return fun(): string, evhost.FileInfo
function fs.walk(path) end

---What is at the path.
---@param path string
---@param options? { follow: boolean? } `follow = false` describes a link itself
---@return evhost.FileInfo? info
---@return string? message
---@return string? code
function fs.stat(path, options) end

---The whole file.
---@param path string
---@param options? { limit: number? } bytes; 256 MiB by default
---@return string? text
---@return string? message
---@return string? code
function fs.read(path, options) end

---Replaces the file in one step, and waits until it is on the disk.
---@param path string
---@param text string
---@param options? { mode: string? } octal digits, such as "600"
---@return true? done
---@return string? message
---@return string? code
function fs.write(path, text, options) end

---Makes the folder and those above it, unless they exist.
---@param path string
---@return true? done
---@return string? message
---@return string? code
function fs.mkdir(path) end

---Moves within one file system, in place of any file at `to`.
---@param from string
---@param to string
---@return true? done
---@return string? message
---@return string? code
function fs.rename(from, to) end

---Removes a file, a link or an empty folder.
---@param path string
---@param options? { recursive: boolean? } also all that a folder holds
---@return true? done
---@return string? message
---@return string? code
function fs.remove(path, options) end

return fs
