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
---@return "ok"|"failed"|"timeout"|"suspended"|"ended" outcome
---@return any ... the results; the error and its traceback; or where it was as its time ran out
function internal.contain(timeout, fn, ...) end

---The first argument that the enclosing contain gave its function, or nil.
---@return any
function internal.contained() end

---As `channel:recv()`. Once all tasks of the contain wait here, or only for each other, their
---coroutines are closed and it returns "suspended".
---@param channel evhost.Channel
---@return any
function internal.recv_or_suspend(channel) end

---Closes the coroutines of the contain, which returns "ended". It does not return.
function internal.end_contain() end

---Calls `fn`, inside which `can_suspend` answers "step".
---@param fn function
---@param ... any
---@return any ...
function internal.unsuspendable(fn, ...) end

---@return boolean
---@return ("timeout"|"step"|"outside")? obstacle
function internal.can_suspend() end

---Wraps `fn`, so that an uncaught error in the task that calls it, or in anything that this starts
---from then on, is logged and ends nothing else.
---@generic F: function
---@param fn F
---@return F
function internal.with_boundary(fn) end

---Waits until no connection is open and no request is in flight.
---@param limit evhost.Duration
function internal.await_connections(limit) end

---True in the main chunk, and the task's function in a task that the main chunk has started.
---@return boolean|function
function internal.top_level() end

---@class evhost.WaitingTask
---@field kind string "task", "main chunk", "deferred call", or the handle whose callback it is
---@field traceback string
---@field waited number real seconds since the turn of the loop in which it last ran
---@field is_hidden boolean it is one of evhost's own

---All that has started and not ended, except the caller.
---@param most? integer
---@return evhost.WaitingTask[] list
---@return integer count of all, listed or not
function internal.waiting_tasks(most) end

---@param text string
---@return string masked with *** in place of each `ev.secret`
function internal.mask(text) end

---@return integer status that the process is going to exit with
function internal.exit_code() end

---A group that never ends. Errors in its tasks, and in all that those start, end nothing else.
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
