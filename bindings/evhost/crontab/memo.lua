---A table that computes each value when it is first asked for. A crontab's lines have most of
---their words in common.
---@generic K, V
---@param compute fun(key: K): V never nil
---@return table<K, V>
return function(compute)
  return setmetatable({}, {
    __index = function(known, key)
      local value = compute(key)
      known[key] = value
      return value
    end,
  })
end
