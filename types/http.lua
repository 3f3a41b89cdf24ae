---@meta evhost.http

---An HTTP client and server that wait without blocking the loop.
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

---@class evhost.Upload
---@field filename string as the client gave it, without any folder
---@field type string
---@field body string

---What a handler gets. A script can keep fields of its own on it.
---@class evhost.IncomingRequest
---@field method string
---@field path string decoded
---@field target string the path and query, as they were sent
---@field params table<string, string> the route's `:name` and `*name`, decoded
---@field query table<string, string|string[]> decoded; a name that repeats has a list
---@field headers table<string, string> names are in lower case, and found in any case
---@field peer string the client's address
local Request = {}

---Waits for the whole body. One that is too large, too slow or malformed ends the handler with a 4xx.
---@return string
function Request:body() end

---The body as JSON. Bad JSON ends the handler with a 400.
---@return any
function Request:json() end

---The body as a form, URL-encoded or multipart. A name that repeats has a list.
---@return table<string, string|evhost.Upload|(string|evhost.Upload)[]>
function Request:form() end

---Answers with server-sent events, until the handler returns or the client leaves.
---@param options? {headers?: evhost.HttpFields}
---@return evhost.Events
function Request:events(options) end

---@class evhost.AcceptOptions
---@field origins? string[] others than the server's own that may connect, or "*"
---@field protocols? string[] subprotocols, the preferred first
---@field headers? evhost.HttpFields for the reply
---@field max_message? number bytes; 16 MiB by default
---@field ping_interval? evhost.Duration 30 s by default

---Answers with a WebSocket, which is closed when the handler ends. A request that is not for one, or
---is from another origin, ends the handler with a 4xx.
---@param options? evhost.AcceptOptions
---@return evhost.WebSocket
function Request:websocket(options) end

---`<close>` closes it.
---@class evhost.WebSocket
local WebSocket = {}

---Waits only while the peer is far behind.
---@param message string UTF-8, unless it is binary
---@param kind? "text"|"binary"
---@return true? done
---@return string? problem
---@return string? code
function WebSocket:send(message, kind) end

---@return string? message nil at the end
---@return string? kind "text" or "binary"; or why the end was not orderly
---@return string? code
function WebSocket:recv() end

---Harmless twice.
---@param code? integer 1000 by default
---@param reason? string up to 123 bytes
---@return true
function WebSocket:close(code, reason) end

---@return integer? code of whichever side closed first; nil while it is open
---@return string? reason
function WebSocket:closed() end

---@return string? protocol the subprotocol that was agreed on
function WebSocket:protocol() end

---@class evhost.Events
local Events = {}

---Waits only while the client is far behind.
---@param data string|number|table a table is sent as JSON
---@param event? string
---@param id? string|integer what a browser sends as `Last-Event-ID` when it connects again
---@return true? done
---@return string? message
---@return string? code
function Events:send(data, event, id) end

---Ends the reply before the handler returns.
function Events:close() end

---@class evhost.HttpReply
---@field status? integer 200 by default
---@field headers? table<string, string|number|(string|number)[]> a list repeats its name
---@field body? string|fun(write: fun(...: string|number): true?, string?, string?)
---@field json? any a value to send as JSON
---@field file? string the path of a file to send
---@field root? string the folder that `file` is relative to, and cannot leave

---@alias evhost.HttpHandler fun(request: evhost.IncomingRequest): string|evhost.HttpReply|nil

---@class evhost.ServeOptions
---@field tls? evhost.TlsOptions
---@field max_head? number bytes in a request's line and headers; 32 KiB by default
---@field max_body? number bytes in its body; 16 MiB by default
---@field head_timeout? evhost.Duration for a whole head; 10 s by default
---@field body_timeout? evhost.Duration for each 64 KiB of a body; 30 s by default
---@field idle_timeout? evhost.Duration between requests; 75 s by default
---@field send_timeout? evhost.Duration for a client that takes none of its reply; 60 s by default

---Serves HTTP/1.1.
---@param address string as for `ev.listen`
---@param handlers table<string, evhost.HttpHandler>|evhost.HttpHandler routes such as "GET /users/:id", or one function
---@param options? evhost.ServeOptions
---@return evhost.Server? server
---@return string? message
---@return string? code
function http.serve(address, handlers, options) end

---@class evhost.WebSocketOptions
---@field headers? evhost.HttpFields
---@field protocols? string[] subprotocols to offer
---@field ca_file? string the authorities to trust in place of the system's, as PEM
---@field tls? evhost.TlsOptions
---@field timeout? evhost.Duration to connect and shake hands; 30 s by default
---@field max_message? number bytes; 16 MiB by default
---@field ping_interval? evhost.Duration 30 s by default
---@field send_timeout? evhost.Duration for a server that takes nothing; 60 s by default

---Connects to a WebSocket server.
---@param url string "ws://" or "wss://"
---@param options? evhost.WebSocketOptions
---@return evhost.WebSocket? socket
---@return string? message
---@return string? code
function http.websocket(url, options) end

return http
