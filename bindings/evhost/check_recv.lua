-- Checks a call of a `recv` method, which takes no argument. But in `for value in x.recv, x` each
-- call gets the value before. Asking who calls is slow, so `self.previous` has that value too.
---@param what string
---@param self any
---@param metatable table
---@param previous any
return function(what, self, metatable, previous)
  if getmetatable(self) ~= metatable then
    error(("call it as %s(), with a colon"):format(what), 3)
  elseif previous == nil or rawequal(previous, self.previous) then
    return
  elseif debug.getinfo(2, "n").namewhat ~= "for iterator" then
    error(what .. ": too many arguments (to limit a wait, use ev.timeout)", 3)
  end
end
