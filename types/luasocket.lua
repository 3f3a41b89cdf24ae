---@meta evhost.socket

---LuaSocket's module, whose calls wait on the loop. The rest of its fields are LuaSocket's own.
---@class evhost.LuaSocket
---@field tcp fun(): any, string?
---@field tcp4 fun(): any, string?
---@field tcp6 fun(): any, string?
---@field udp fun(): any, string?
---@field udp4 fun(): any, string?
---@field udp6 fun(): any, string?
---@field connect fun(host: string, port: integer|string, own_host?: string, own_port?: integer, family?: string): any, string?
---@field bind fun(host: string, port: integer|string, backlog?: integer): any, string?
---@field select fun(readers?: any[], writers?: any[], timeout?: number): table, table, string?
---@field sleep fun(seconds: number)
---@field wrap fun(socket: any): any makes a Unix or LuaSec socket wait on the loop
---@field dns table<string, function>
---@field [string] any
local socket = {}

return socket
