---@meta

---@class evhost
local ev = {}

---@class evhost.Server: evhost.Handle
local Server = {}

---Where it listens, with the port that it got: "127.0.0.1:43117", "[::1]:80" or "unix:PATH".
---@return string
function Server:address() end

---The same as `cancel`: stops accepting, and leaves its connections running.
function Server:close() end

---@class evhost.Stream
local Stream = {}

---The address of this end of a socket.
---@return string? address
---@return string? message
---@return string? code
function Stream:address() end

---The address of the other end of a socket.
---@return string? address
---@return string? message
---@return string? code
function Stream:peer() end

---Accepts connections. Each gets a task that runs `fn`, and is closed when that ends.
---@param address string "host:port", "[IPv6]:port" or "unix:PATH"; port 0 picks a free one
---@param fn fun(stream: evhost.Stream, peer: string)
---@return evhost.Server? server
---@return string? message
---@return string? code
function ev.listen(address, fn) end

---Connects to the first of the host's addresses that answers.
---@param address string "host:port", "[IPv6]:port" or "unix:PATH"
---@return evhost.Stream? stream
---@return string? message
---@return string? code
function ev.connect(address) end
