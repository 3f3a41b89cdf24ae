-- Reads a multipart/form-data body, as RFC 7578 has it and browsers send it.
local refusal = require "evhost.http.refusal"

local LONGEST_BOUNDARY, LARGEST_HEAD = 70, 8192

-- All that a browser escapes in a name.
local ESCAPES = { ["%22"] = '"', ["%0D"] = "\r", ["%0A"] = "\n" }

---@param value string such as `form-data; name="photo"; filename="a.png"`
---@return table<string, string> by names in lower case
local function parameters_of(value)
  local found, at = {}, value:find(";", 1, true)
  while at do
    local name, text, after = value:match('^;%s*([%w*-]+)="([^"]*)"%s*()', at)
    if not name then
      name, text, after = value:match("^;%s*([%w*-]+)=([^;%s]*)%s*()", at)
    end
    if name then
      found[name:lower()] = text:gsub("%%%x%x", ESCAPES)
    end
    at = after
  end
  return found
end

---@param problem string
local function refuse(problem)
  refusal.raise(400, "the form is malformed: " .. problem)
end

---@param head string
---@param content string
---@return string name
---@return string|evhost.Upload value
local function read_part(head, content)
  local headers = {}
  for name, value in head:gmatch "\r\n([%w-]+):[ \t]*([^\r\n]*)" do
    headers[name:lower()] = value
  end
  local about = parameters_of(headers["content-disposition"] or "")
  if not about.name then
    refuse "a part has no name"
  elseif not about.filename then
    return about.name, content
  end
  -- The name is the client's, and scripts join it to a folder.
  local filename = about.filename:match "^.*[/\\](.*)" or about.filename
  filename = (filename == "." or filename == "..") and "" or filename:gsub("%c", "")
  return about.name,
    { filename = filename, type = headers["content-type"] or "text/plain", body = content }
end

---@param body string
---@param content_type string
---@param most integer
---@return table<string, any>? fields nil if there are over `most`
return function(body, content_type, most)
  local boundary = parameters_of(content_type).boundary or ""
  if boundary == "" or #boundary > LONGEST_BOUNDARY then
    refuse "its type has no good boundary"
  end
  local mark, fields, lists = "\r\n--" .. boundary, {}, {}
  local starts_at_once = body:sub(1, #mark - 2) == mark:sub(3)
  local last = starts_at_once and #mark - 2 or select(2, body:find(mark, 1, true))
  for _ = 0, most do
    if last and body:sub(last + 1, last + 2) == "--" then
      return fields
    end
    local head_end = last and body:find("\r\n\r\n", last + 1, true)
    local next_start, next_last = body:find(mark, head_end and head_end + 4 or #body + 1, true)
    if not (head_end and next_start) then
      refuse "it ends early"
    elseif head_end - last > LARGEST_HEAD then
      refuse "a part's headers are too large"
    end
    local name, value =
      read_part(body:sub(last + 1, head_end - 1), body:sub(head_end + 4, next_start - 1))
    if fields[name] then
      lists[name] = lists[name] or { fields[name] }
      table.insert(lists[name], value)
    end
    fields[name], last = lists[name] or value, next_last
  end
  return nil
end
