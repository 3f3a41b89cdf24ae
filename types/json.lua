---@meta evhost.json

---JSON text to and from Lua values.
local json = {}

---JSON's null, where nil would leave a hole.
---@type lightuserdata
json.null = nil

---@class evhost.JsonDecodeOptions
---@field invalid_utf8? "error"|"replace" "replace" puts U+FFFD for bytes that are not UTF-8

---@class evhost.JsonEncodeOptions: evhost.JsonDecodeOptions
---@field indent? integer spaces a level; by default the text is one line

---Writes a value as JSON, with sorted keys. Raises, naming the path, on what JSON cannot hold.
---@param value any
---@param options? evhost.JsonEncodeOptions
---@return string
function json.encode(value, options) end

---Reads JSON. Raises, naming the line and column, on anything else.
---@param text string
---@param options? evhost.JsonDecodeOptions
---@return any
function json.decode(text, options) end

---Marks a table, or a new one, as an array, so that it is written as `[]` when empty.
---@param items? any[]
---@return any[]
function json.array(items) end

return json
