---@meta

---A pipe, socket or file whose reads and writes wait without blocking the loop. `<close>` closes it.
---@class evhost.Stream
local Stream = {}

---As Lua's `file:read`, with one format.
---@param format? "l"|"L"|"a"|integer "l" by default
---@return string? text nil at the end of input, or on failure
---@return string? message
---@return string? code
function Stream:read(format) end

---Waits for input, and returns what is there.
---@param max? integer
---@return string? bytes nil at the end of input, or on failure
---@return string? message
---@return string? code
function Stream:recv(max) end

---An iterator over `read(format)`, which raises on failure.
---@param format? "l"|"L"|integer
---@return fun(): string?
function Stream:lines(format) end

---Waits until all of it is written. Writes from different tasks never interleave.
---@param ... string|number
---@return evhost.Stream? self
---@return string? message
---@return string? code
function Stream:write(...) end

---Ends the output. A socket can still be read; anything else is closed.
---@return true? done
---@return string? message
---@return string? code
function Stream:shutdown() end

---Harmless twice. Tasks that wait on it get `nil, message, "ECANCELED"`.
---@return true
function Stream:close() end

---@return integer
function Stream:getfd() end

---Sets the limits, past which a read fails with "EMSGSIZE".
---@param line? number bytes in a line; 16 MiB at first
---@param whole? number bytes for `read "a"`; 256 MiB at first
---@return evhost.Stream self
function Stream:limit(line, whole) end

---@class evhost
---@field stdin evhost.Stream
local ev = {}

---@return evhost.Stream reader nil on failure, with a message and a code
---@return evhost.Stream writer
function ev.pipe() end

---@return evhost.Stream first nil on failure, with a message and a code
---@return evhost.Stream second
function ev.socketpair() end

---A stream on a duplicate of the fd. The original's flags stay as they are.
---@param fd evhost.Fd
---@return evhost.Stream? stream
---@return string? message
---@return string? code
function ev.stream(fd) end
