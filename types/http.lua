---@meta evhost.http

---An HTTP client that waits without blocking the loop.
local http = {}

---@alias evhost.HttpFields table<string, string|number|boolean|(string|number)[]> a list repeats its name

---@class evhost.HttpOptions
---@field headers? evhost.HttpFields
---@field query? evhost.HttpFields escaped, and added to the URL
---@field output? {file: string} replaced only by a whole body with a 2xx status
---@field timeout? number|string for all of it; by default 30 s, or with a file 30 s of silence
---@field limit? number bytes of body, after decompression; by default 256 MiB, or none for a file
---@field redirects? integer how many to follow; by default 20, and 0 returns the redirect itself
---@field check? boolean false takes a status from 400 up as a success
---@field ca_file? string the authorities to trust in place of the system's, as PEM
---@field proxy? string|false by default, what the environment says
---@field unix_socket? string a path to connect to in place of the URL's host

---@class evhost.HttpRequest: evhost.HttpOptions
---@field url string
---@field method? string by default GET, or POST when there is a body
---@field body? string|{file: string}
---@field json? any a value to send as JSON
---@field form? evhost.HttpFields fields to send as a form

---@class evhost.HttpResponse
---@field status integer
---@field headers table<string, string> names are in lower case, and found in any case
---@field body string nil if it went to a file
---@field url string the last, after redirects
---@field elapsed number seconds

---Sends a request, and waits for the whole response.
---@param request evhost.HttpRequest
---@return evhost.HttpResponse? response
---@return string? message
---@return string|evhost.HttpResponse|nil detail a code such as "ETIMEDOUT", or the response that has a status from 400 up
function http.request(request) end

---Sends a GET request, and waits for the whole response.
---@param url string
---@param options? evhost.HttpOptions
---@return evhost.HttpResponse? response
---@return string? message
---@return string|evhost.HttpResponse|nil detail a code such as "ETIMEDOUT", or the response that has a status from 400 up
function http.get(url, options) end

return http
