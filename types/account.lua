---@meta evhost.account

---The system's user accounts. Not public.
local account = {}

---@class evhost.Account
---@field name string
---@field uid integer
---@field gid integer
---@field home string
---@field shell string

---The account of that name or, with no name, our own.
---@param name? string
---@return evhost.Account?
function account.find(name) end

---The groups of an account, the primary one first.
---@param name string
---@param gid integer
---@return integer[]
function account.groups(name, gid) end

---Our effective user id.
---@return integer
function account.uid() end

---Who owns an open file, or a path itself if it is a link.
---@param file file*|string
---@return integer? uid
---@return boolean|string is_shared whether its group or others can write to it; or a message
function account.owner(file) end

---The machine's name, without its domain.
---@return string
function account.machine() end

return account
