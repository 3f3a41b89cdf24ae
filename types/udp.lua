---@meta

---@class evhost
local ev = {}

---@class evhost.Udp
local Udp = {}

---@param data string
---@param address string "host:port" or "[IPv6]:port"
---@return true? sent
---@return string? message
---@return string? code
function Udp:send(data, address) end

---Waits for the next datagram.
---@return string? data
---@return string address of the sender, or the message of a failure
---@return string? code
function Udp:recv() end

---@return string address with the port that it got
function Udp:address() end

---Harmless twice.
function Udp:close() end

---A UDP socket. With an address, the workers of a service share it.
---@param address? string by default a free port on every interface, for this process alone
---@return evhost.Udp? socket
---@return string? message
---@return string? code
function ev.udp(address) end
