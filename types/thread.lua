---@meta evhost.thread

---A thread with a Lua state of its own, and what code in it needs in place of the loop. Internal.
local thread = {}

---@class evhost.Port
local Port = {}

---Never blocks.
---@param strings string[] the other side receives them joined
function Port:send(strings) end

---@param timeout_ms integer
---@param fd? integer also ends the wait, by being readable
---@return string? bytes all that has been sent, perhaps ""; nil once the other side has closed
---@return boolean? is_readable
function Port:receive(timeout_ms, fd) end

---@return integer fd readable when there is something to receive
function Port:getfd() end

---On the creator's side, also waits a moment for the thread to end.
function Port:close() end

---From now on, `close` does not wait for the thread.
function Port:detach() end

---Runs `require(module)(port, greeting)` in a new thread.
---@param module string
---@param path string its `package.path`
---@param cpath string its `package.cpath`
---@param greeting string
---@return evhost.Port? port
---@return string? message
function thread.start(module, path, cpath, greeting) end

---A call as bytes. Packed calls can be concatenated.
---@param name string
---@param ... any nil, booleans, numbers, strings, and tables of them
---@return string
function thread.pack(name, ...) end

---Makes each packed call as `handlers[name](first, ...)`.
---@param bytes string
---@param handlers table<string, function>
---@param first? any
---@param offset? integer how many bytes to pass over
---@param most? integer how many calls to make
---@return integer offset of the next call
function thread.dispatch(bytes, handlers, first, offset, most) end

---@return integer wall Unix microseconds
---@return integer steady monotonic microseconds
function thread.clock() end

---@return integer id random and positive
---@return integer pid
---@return string machine
function thread.identity() end

---$PWD if that names the working directory, or else its real path.
---@return string
function thread.working_directory() end

return thread
