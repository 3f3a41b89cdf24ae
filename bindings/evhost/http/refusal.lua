-- The error that ends a handler when the client is at fault. It becomes a 4xx, and is not logged.
local refusal = {}

---@class evhost.http.Refusal
---@field status integer
---@field message string
---@field headers? table<string, string>
local Refusal = {}

---@return string
function Refusal:__tostring()
  return self.message
end

---@param status integer
---@param message string which the client gets
---@param headers? table<string, string>
function refusal.raise(status, message, headers)
  error(setmetatable({ status = status, message = message, headers = headers }, Refusal))
end

---@param problem any an error
---@return evhost.HttpReply? reply if it is a refusal
function refusal.reply(problem)
  if getmetatable(problem) ~= Refusal then
    return nil
  end
  return { status = problem.status, headers = problem.headers, body = problem.message .. "\n" }
end

return refusal
