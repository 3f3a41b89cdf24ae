---@meta evhost.internal

---What the C core offers to evhost's own Lua modules. It is not for scripts, and may change.
---@class evhost.Internal
---@field settings table<string, any> what the command line chose
---@field [string] any
local internal = {}

---@param value any
---@return number? seconds
---@return string? problem
function internal.duration(value) end

---Keeps a handle out of `ev.stats`, `ev.handles` and `ev.clear_timers`.
---@generic T
---@param handle T
---@return T
function internal.hide(handle) end

---Raises, at the caller's caller, under a command that only reads the script.
---@param what string
---@return true? is_rereading an isolated run is reading the top level again: change nothing
function internal.check_mode(what) end

---Runs `fn` as the owner of every task and handle made inside it, which end with it.
---@param timeout? evhost.Duration also stops Lua code that spins
---@param fn function
---@param ... any
---@return "ok"|"failed"|"timeout" outcome
---@return any ... the results; the error and its traceback; or where it was as its time ran out
function internal.contain(timeout, fn, ...) end

---A group that never ends. Errors of its tasks, and of the tasks that those spawn, are only logged.
---@return evhost.Group
function internal.lenient_group() end

---Calls `fn`, which must not wait, so that what it makes has no owner.
---@param fn function
---@param ... any
---@return any ...
function internal.detached(fn, ...) end

---A shutdown hook that runs before the script's.
---@param fn fun(grace: number)
function internal.on_drain(fn) end

---A shutdown hook that runs after the script's.
---@param fn fun()
function internal.on_finish(fn) end

---Virtual time stands still while the sum of all steps is above 0.
---@param step integer
function internal.hold_clock(step) end

return internal
