---@meta

---@class evhost.Task: evhost.Handle
local Task = {}

---Waits for it. Returns its results or `nil, "cancelled"`, or raises its error.
---@return any ...
function Task:join() end

---@return "pending"|"running"|"done"|"failed"|"cancelled"
function Task:status() end

---Where it is now. A task that has not started, or has ended, has no traceback.
---@return string?
function Task:traceback() end

---@class evhost.Group
local Group = {}

---Starts a task that the group waits for.
---@param fn function
---@param ... any
---@return evhost.Task
function Group:spawn(fn, ...) end

---Cancels its tasks and its body. `ev.group` then returns nothing.
function Group:cancel() end

---`#channel` is the number of values in its buffer, and `<close>` closes it.
---@class evhost.Channel
---@operator len: integer
local Channel = {}

---Waits until the value is taken or buffered. Raises if the channel is closed.
---@param value any not nil
---@return true
function Channel:send(value) end

---@return any value nil once the channel is closed and drained
function Channel:recv() end

function Channel:close() end

---@class evhost.Semaphore
local Semaphore = {}

---Waits for a permit, first come first served.
---@return evhost.Guard
---@nodiscard
function Semaphore:acquire() end

---Holds a permit until it is released, as `<close>` does.
---@class evhost.Guard
local Guard = {}

function Guard:release() end

---@class evhost
local ev = {}

---Starts `fn(...)` as a task, once its creator waits or returns.
---@param fn function
---@param ... any
---@return evhost.Task
function ev.spawn(fn, ...) end

---Starts a task that no run or group owns, as for a pool that is made on first use.
---@param fn function
---@param ... any
---@return evhost.Task
function ev.detach(fn, ...) end

---@param duration evhost.Duration 0 lets others run
function ev.sleep(duration) end

---Returns the results of `fn` once the group's tasks have ended. The first error cancels the rest,
---and is raised.
---@param fn fun(group: evhost.Group, ...: any): ...
---@param ... any
---@return any ...
function ev.group(fn, ...) end

---Like `pcall`: `true, results...`, or `false, "timeout"`. Other errors pass through.
---@param duration evhost.Duration
---@param fn function
---@param ... any
---@return boolean finished
---@return any ...
function ev.timeout(duration, fn, ...) end

---Calls `fn(...)` out of the reach of outer cancellations and timeouts, so that clean-up can wait.
---@param fn function
---@param ... any
---@return any ...
function ev.shield(fn, ...) end

---Whether an error is the one that a cancellation or a timeout raises.
---@param err any
---@return boolean
function ev.cancelled(err) end

---@param capacity? number 0 by default; `math.huge` for no bound
---@return evhost.Channel
function ev.channel(capacity) end

---Receives from the first channel that is ready. A closed and drained one is, with nil.
---@param channel evhost.Channel
---@param ... evhost.Channel
---@return evhost.Channel channel
---@return any value
function ev.select(channel, ...) end

---@param permits integer
---@return evhost.Semaphore
function ev.semaphore(permits) end
