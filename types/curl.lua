---@meta evhost.curl

---libcurl, for evhost.http. Not for scripts.
local curl = {}

---@class evhost.curl.Url
---@field url string without the user and password
---@field scheme string
---@field host string
---@field port string
---@field user string?
---@field password string?

---@param url string
---@return evhost.curl.Url? parts
---@return string? reason
function curl.parse(url) end

---Waits for one exchange, and follows no redirect.
---@param plan evhost.http.Plan
---@return evhost.HttpResponse? response
---@return string text the status line, or why it failed
---@return string? detail where it redirects to, or the failure's code
function curl.perform(plan) end

return curl
