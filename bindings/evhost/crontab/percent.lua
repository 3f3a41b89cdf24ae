-- Cron's percent sign: the first ends the command, and the rest of the line is its input.
local percent = {}

---@param text string one line
---@return string command
---@return string? stdin with a line break for each further percent sign
function percent.split(text)
  if not text:find("%", 1, true) then
    return text, nil
  end
  local lines = text:gsub("(\\*)(%%?)", function(backslashes, sign)
    if sign == "" then
      return nil
    end
    return #backslashes % 2 == 1 and backslashes:sub(2) .. "%" or backslashes .. "\n"
  end)
  local command, stdin = lines:match "^([^\n]*)\n(.*)"
  if not command then
    return lines, nil
  end
  return command, stdin:find "[^\n]$" and stdin .. "\n" or stdin
end

---Whether a command plainly went on past its percent sign: it stops at the `+` of a date format,
---or inside quotes or brackets.
---@param command string
---@return boolean
function percent.cuts_short(command)
  local closers = { ["'"] = "'", ['"'] = '"', ["`"] = "`", ["("] = ")", ["{"] = "}" }
  local awaited, escaped = {}, nil
  for at, char in command:gmatch "()([\\'\"`(){}#])" do
    local closer = awaited[#awaited]
    if at == escaped then
      escaped = nil
    elseif char == closer then
      awaited[#awaited] = nil
    elseif char == "\\" and closer ~= "'" then
      escaped = at + 1
    elseif char == "#" and not closer and command:sub(at - 1, at - 1):find "%s" then
      return false
    elseif closer ~= "'" and closer ~= '"' then
      awaited[#awaited + 1] = closers[char]
    end
  end
  return #awaited > 0 or command:find "%s%+%S*$" ~= nil and command:find "%f[%w]date%s" ~= nil
end

return percent
