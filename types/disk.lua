---@meta evhost.disk

---The blocking calls behind evhost.fs. Each fails with nil, a reason and a code. Internal.
---@class evhost.Disk
---@field stat fun(path: string, follows: boolean): evhost.FileInfo?, string?, string?
---@field names fun(path: string): string[]?, string?, string?
---@field read fun(path: string, limit: number): string?, string?, string?
---@field write fun(path: string, text: string, mode?: integer): true?, string?, string?
---@field mkdir fun(path: string): true?, string?, string?
---@field rename fun(from: string, to: string): true?, string?, string?
---@field remove fun(path: string, is_recursive?: boolean): true?, string?, string?
local disk = {}

return disk
