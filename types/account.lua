---@meta evhost.account

---The system's user accounts. Not public.
local account = {}

---The account of that name or, with no name, our own.
---@param name? string
---@return { uid: integer, gid: integer, home: string, shell: string }?
function account.find(name) end

---The groups of an account, the primary one first.
---@param name string
---@param gid integer
---@return integer[]
function account.groups(name, gid) end

---Our effective user id.
---@return integer
function account.uid() end

return account
