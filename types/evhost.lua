---@meta evhost

---Seconds, or text such as "250ms", "90s", "1h30m" or "2d".
---@alias evhost.Duration number|string

---An integer, a Lua file, a stream, or an object with `:getfd()` or `:pollfd()`.
---@alias evhost.Fd integer|file*|evhost.Stream|table|userdata

---"SIGHUP", "hup" or a number.
---@alias evhost.Signal string|integer

---Something that is going on. It lives while it is active, and `<close>` cancels it.
---@class evhost.Handle
local Handle = {}

---Ends it. Harmless twice, or from its own callback.
function Handle:cancel() end

---@return boolean
function Handle:active() end

---Lets the loop end although this is still active.
---@generic T
---@param self T
---@return T self
function Handle:unref() end

---Undoes `unref`.
---@generic T
---@param self T
---@return T self
function Handle:ref() end

---@class evhost.TimerInfo
---@field remaining number seconds until it fires; 0 if it is not active
---@field period? number only for `ev.every`
---@field runs integer
---@field missed integer ticks that were dropped

---@class evhost.Timer: evhost.Handle
local Timer = {}

---Arms it again from now, also once it has fired or been cancelled.
---@param delay? evhost.Duration a new delay or period
---@return evhost.Timer self
function Timer:reset(delay) end

---@return evhost.TimerInfo
function Timer:info() end

---@class evhost.Stats
---@field timers integer
---@field watchers integer
---@field signals integer
---@field tasks integer
---@field servers integer
---@field processes integer
---@field lag number how late the loop came to its latest timers, in seconds
---@field max_lag number the worst lag so far

---@class evhost
---@field version string
---@field mode "script"|"check"|"next"|"run" the command that is executing the script
local ev = {}

---Monotonic seconds, read afresh.
---@return number
function ev.now() end

---Unix seconds, read afresh.
---@return number
function ev.time() end

---Calls `fn(...)` once, never before `delay` has passed.
---@param delay evhost.Duration
---@param fn function
---@param ... any
---@return evhost.Timer
function ev.after(delay, fn, ...) end

---Calls `fn(...)` at each multiple of `period` from now. Ticks that are missed, or due while `fn`
---still waits, are dropped and counted.
---@param period evhost.Duration
---@param fn function
---@param ... any
---@return evhost.Timer
function ev.every(period, fn, ...) end

---Calls `fn(...)` soon, first in first out.
---@param fn function
---@param ... any
function ev.defer(fn, ...) end

---Calls `fn` for as long as the fd is ready, but not while an earlier call still waits.
---@param fd evhost.Fd
---@param mode "r"|"w"|"rw"
---@param fn fun(readable: boolean, writable: boolean)
---@return evhost.Handle
function ev.watch(fd, mode, fn) end

---Waits until the fd is ready. An error or a hang-up counts as ready.
---@param fd evhost.Fd
---@param mode "r"|"w"|"rw"
---@param timeout? evhost.Duration
---@return boolean ready false on timeout
function ev.wait(fd, mode, timeout) end

---Calls `fn` with the signal's name each time that it arrives.
---@param signal evhost.Signal
---@param fn fun(name: string)
---@return evhost.Handle
function ev.signal(signal, fn) end

---@param pid integer negative for a process group
---@param signal? evhost.Signal SIGTERM by default
---@return true? sent
---@return string? message
---@return string? code
function ev.kill(pid, signal) end

---@return integer
function ev.pid() end

---Masks the text from now on, in the log and in the stored output and errors of runs.
---@param text string
---@return string text
function ev.secret(text) end

---Runs the loop until nothing referenced is left. "once" waits for one turn, and "nowait" runs
---what is ready. The `evhost` command calls this after the script.
---@param mode? "default"|"once"|"nowait"
---@return boolean has_more
function ev.run(mode) end

---Makes `ev.run` return.
function ev.stop() end

---Begins an orderly shutdown, and returns.
---@param code? integer|boolean 0 by default
function ev.exit(code) end

---Adds a hook for the shutdown. Hooks run last first, and may wait.
---@param fn fun()
function ev.on_shutdown(fn) end

---Takes uncaught errors, after which the loop goes on.
---@param fn? fun(err: any, traceback: string) nil restores the default
---@return function? previous
function ev.on_error(fn) end

---@return evhost.Stats
function ev.stats() end

---The script's active handles.
---@return evhost.Handle[]
function ev.handles() end

---Cancels the script's timers. Jobs, sleeps and timeouts go on.
---@return integer count
function ev.clear_timers() end

---Declares a job for each entry of a crontab.
---@param path string
---@param options? evhost.CrontabOptions
---@return evhost.Job[]
function ev.crontab(path, options) end

return ev
