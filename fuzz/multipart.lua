-- What multipart.c checks of each input, whose first line is the Content-Type.
package.path = "bindings/?.lua"
local multipart = require "evhost.http.multipart"
local refusal = require "evhost.http.refusal"

return function(text)
  local content_type, body = text:match "^([^\n]*)\n?(.*)"
  local ok, fields = pcall(multipart, body, content_type, 20)
  if not ok then
    assert(assert(refusal.reply(fields), fields).status == 400)
    return
  end
  for _, field in pairs(fields or {}) do
    for _, value in ipairs(field[1] and field or { field }) do
      assert(body:find(value.body or value, 1, true))
      assert(value.filename ~= ".." and not (value.filename or ""):find "[/\\%c]")
    end
  end
end
