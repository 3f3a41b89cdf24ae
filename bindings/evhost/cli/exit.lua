-- Ends the process with a message, where nothing is running that needs an orderly shutdown.
local log = require "evhost.log"

local settings = require("evhost.internal").settings

local exit = {}

---@param message string
function exit.complain(message)
  io.stderr:write("evhost: " .. log.escape(message) .. "\n")
end

---@param message string a problem on each line
---@return any never
function exit.failure(message)
  -- A worker's message lands in the middle of a service's log.
  local report = (settings.log == "json" or settings.workers) and log.error or exit.complain
  for line in message:gmatch "[^\n]+" do
    report(line)
  end
  return os.exit(1, true)
end

---@param message string
---@param command? string whose help to point to
---@return any never
function exit.usage(message, command)
  exit.complain(message)
  io.stderr:write(("Try 'evhost %s--help'.\n"):format(command and command .. " " or ""))
  return os.exit(2, true)
end

return exit
