---@meta evhost.terminal

---What a command needs to behave like any other in a shell. Not public.
local terminal = {}

---Whether standard output is a terminal.
---@return boolean
function terminal.is_output() end

---Whether standard error is.
---@return boolean
function terminal.is_error() end

---Lets SIGINT and SIGTERM end the process at once, with no shutdown.
function terminal.die_on_interrupt() end

return terminal
