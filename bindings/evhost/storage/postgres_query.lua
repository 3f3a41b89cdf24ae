-- Turns a query for one row of parameters into one for a whole list, which travels as an array for
-- each parameter. A statement for each row would cost the server many times as much.

local TYPES = {}
for type, names in pairs {
  text = "status source mark kind previous recent schedule zone trouble outcome"
    .. " namespace_text job_text action",
  name = "name machine host_name pause_reason key lock payload result value step"
    .. " who job_name detail",
  bytes = "script error content store item report",
} do
  for name in names:gmatch "%S+" do
    TYPES[name] = type
  end
end

-- OFFSET 0 makes the planner look each row up in turn, whatever the statistics of a young or just
-- emptied table suggest.
local FOUND = "%s, LATERAL (SELECT ctid AS place FROM %s WHERE %s OFFSET 0) AS found"
  .. " WHERE %s.ctid = found.place %s"

---@param sql string
---@param rows string
---@return string
local function for_each(sql, rows)
  local head, values, tail = sql:match "^(INSERT.-)VALUES%s*(%b())(.*)"
  if head then
    return ("%s SELECT %s FROM %s %s"):format(head, values:sub(2, -2), rows, tail)
  end
  local change, returning = sql:match "^(.*)(RETURNING.*)"
  local start, target, rest = (change or sql):match "^(UPDATE%s+([%l_]+).-)WHERE(.*)"
  if start then
    return start .. "FROM " .. FOUND:format(rows, target, rest, target, returning or "")
  end
  start, target, rest = (change or sql):match "^(DELETE FROM ([%l_]+) )WHERE(.*)"
  if start then
    return start .. "USING " .. FOUND:format(rows, target, rest, target, returning or "")
  end
  local fence = sql:find " OFFSET [^()]*$" and "" or " OFFSET 0"
  return ("SELECT found.* FROM %s, LATERAL (%s%s) AS found"):format(rows, sql, fence)
end

---@param query string
---@param words table<string, string>
---@param namespace? integer
---@return { sql: string, fields: string[] }
return function(query, words, namespace)
  local fields, arrays, numbers = {}, {}, {}
  local sql = query:gsub("{([%l ]+)}", words):gsub("%$namespace", tostring(namespace))
  sql = sql:gsub(":(%l[%l_]*)", function(name)
    if not numbers[name] then
      local number, type = #arrays + 1, words[TYPES[name]] or TYPES[name] or "bigint"
      numbers[name], fields[2 * number - 1], fields[2 * number] = number, name, type
      arrays[number] = ("unnest($%d::%s[]) AS p%d"):format(number, type, number)
    end
    return "given.p" .. numbers[name]
  end)
  local rows = ("(SELECT %s) AS given"):format(table.concat(arrays, ", "))
  return { sql = arrays[1] and for_each(sql, rows) or sql, fields = fields }
end
