-- How the state fails. The kind says what to do about it; the words are only for people.
local errors = {}

---@alias evhost.storage.ErrorKind
---| "busy" another process is in the way, which passes even at the start
---| "conflict" another host's transaction came between: try again at once
---| "outage" the disk or the server fails, perhaps only for now
---| "replaced" the state is no longer the one that was opened
---| "old" it has format 1, and hosts of that format still use it
---| "refused" it is damaged, or not ours to use
---| "missing" there is no such job or run
---| "invalid" a command or the dashboard asked for something that makes no sense
---| "declined" it asked for something that cannot be done as things stand
---| "bug" a mistake of ours, which trying again would only repeat

---@class evhost.storage.Error
---@field kind evhost.storage.ErrorKind
---@field message string
local Error = {}

function Error:__tostring()
  return self.message
end

---@param kind evhost.storage.ErrorKind
---@param message string
---@param ... any for `message:format`
---@return any never
function errors.raise(kind, message, ...)
  error(setmetatable({ kind = kind, message = message:format(...) }, Error), 0)
end

---For xpcall. Whatever `raise` did not raise is a bug.
---@param problem any
---@return evhost.storage.Error
function errors.catch(problem)
  if getmetatable(problem) == Error then
    return problem
  end
  local message = debug.traceback("a fault in evhost: " .. tostring(problem), 2)
  return setmetatable({ kind = "bug", message = message }, Error)
end

return errors
