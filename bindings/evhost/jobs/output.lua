-- The output of an attempt that has not been handed to the state yet, within a bound.
local MOST = require("evhost.storage.output").MOST

local HALF = MOST // 2

---@class evhost.jobs.Output
---@field private position integer where what it holds begins
---@field private size integer of all that the attempt has written
---@field private held integer bytes in `parts`
---@field private parts string[]
---@field private head? string what comes before `parts`, once something between has been dropped
local Output = {}
Output.__index = Output

---@param size integer what earlier passes have written
---@return evhost.jobs.Output
function Output.new(size)
  return setmetatable({ position = size, size = size, held = 0, parts = {} }, Output)
end

---@param text string
function Output:add(text)
  local parts = self.parts
  parts[#parts + 1], self.size, self.held = text, self.size + #text, self.held + #text
  if self.held > (self.head and MOST or MOST + HALF) then
    local whole = table.concat(parts)
    self.head = self.head or whole:sub(1, math.max(HALF - self.position, 0))
    self.parts, self.held = { whole:sub(-HALF) }, HALF
  end
end

---@return evhost.storage.NewOutput? new nil if there is none
function Output:take()
  local text, head, position = table.concat(self.parts), self.head, self.position
  self.position, self.held, self.parts, self.head = self.size, 0, {}, nil
  if self.size == position then
    return nil
  end
  return { position = position, head = head or text, tail = head and text, size = self.size }
end

return Output
