---@meta evhost.account

---The system's user accounts. Not public.
local account = {}

---The account of that name or, with no name, our own.
---@param name? string
---@return { uid: integer, home: string }?
function account.find(name) end

---Our effective user id.
---@return integer
function account.uid() end

return account
