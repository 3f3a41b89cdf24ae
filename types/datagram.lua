---@meta evhost.datagram

---The system calls behind ev.udp. False means that one would have to wait. Internal.
---@class evhost.Datagram
---@field bind fun(address: string): integer?, string?, string?
---@field send fun(fd: integer, data: string, address: string): boolean?, string?, string?
---@field receive fun(fd: integer): (string|false)?, string?, string?
local datagram = {}

return datagram
