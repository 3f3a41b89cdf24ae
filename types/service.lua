---@meta

---@class evhost.WorkerInfo
---@field id integer from 1 to `count`; a worker that replaces another has its id
---@field count integer

---@class evhost
---@field worker evhost.WorkerInfo which of `--workers N` this process is; 1 of 1 without that
local _ = {}

---@class evhost.Internal
local internal = {}

---Reads an environment variable and removes it, so that no child inherits it.
---@param name string
---@return string?
function internal.take_variable(name) end

---@param fd integer
---@return true? done
---@return string? message
function internal.close_on_exec(fd) end

---@param fd integer one that the loop does not know
function internal.close_fd(fd) end

---@param fd integer is closed
---@param number integer gets its file
function internal.move_fd(fd, number) end

---From a task: the main chunk, which is waiting, never goes on. Only `os.exit` then ends the process.
function internal.freeze_main_chunk() end

---Writes to a Unix socket without the loop. It blocks if the socket does.
---@param fd integer
---@param bytes string
---@param enclosed? integer an fd to pass with them
---@return true? done
---@return string? message
function internal.send_all(fd, bytes, enclosed) end

---Blocks until that many bytes have come.
---@param fd integer
---@param size integer
---@return string? bytes nil if the other end has gone
---@return integer? enclosed an fd that was passed with them
function internal.receive_exactly(fd, size) end

---@param path string of a Unix socket; a zero byte first makes it abstract
---@param text string
---@return true? done
---@return string? message
function internal.send_datagram(path, text) end

---Makes a private folder.
---@param pattern string ends in XXXXXX
---@return string? path
---@return string? message
function internal.make_folder(pattern) end
