---Quotes the start of the user's text, with nothing in it that a terminal would obey.
---@param text string
---@return string
return function(text)
  local shown = text:sub(1, 60):gsub("[^ -~]", function(byte)
    return ("\\x%02x"):format(byte:byte())
  end)
  return ("'%s%s'"):format(shown, #text > 60 and "..." or "")
end
