---@meta evhost.httpd

---The C side of http.serve. Not for scripts. An exchange is a connection while it is being served.
local httpd = {}

---@class evhost.httpd.Exchange

---@class evhost.httpd.File

---What a request's `__index` looks in.
---@type table<string, any>
httpd.request_methods = {}

---@param limits table<string, number>
---@param serve fun(exchange: evhost.httpd.Exchange)
---@param routes table each is a handler and its parameters' names; [0] takes what no other does
---@param tls? userdata
---@return userdata site
function httpd.new_site(limits, serve, routes, tls) end

---@param site userdata
---@param method? string
---@param pattern string
---@param route integer
---@return string? problem
function httpd.add_route(site, method, pattern, route) end

---@param site userdata
---@return lightuserdata acceptor
function httpd.open_site(site) end

---@param site userdata
---@param server? evhost.Server with none that is active, the site stops
function httpd.attach_site(site, server) end

---@param exchange evhost.httpd.Exchange
---@return evhost.HttpHandler? handler none when the connection is idle or over
---@return evhost.IncomingRequest request
function httpd.next_request(exchange) end

---@param request evhost.IncomingRequest
---@return string? body
---@return integer? status
---@return string? problem
function httpd.read_body(request) end

---@param text string
---@param most integer
---@return table<string, string|string[]>? fields nil if there are over `most`
function httpd.decode_form(text, most) end

---@param request evhost.IncomingRequest
---@return string[]
function httpd.allowed_methods(request) end

---The part of the path that its route left to the client.
---@param request evhost.IncomingRequest
---@return string?
function httpd.open_part(request) end

---@param exchange evhost.httpd.Exchange
---@param ... any what the handler returned
---@return evhost.HttpReply? reply that is not sent yet, as it has a file or a function
function httpd.respond(exchange, ...) end

---After an error.
---@param exchange evhost.httpd.Exchange
---@return evhost.IncomingRequest? request
---@return boolean can_reply
function httpd.abandon(exchange) end

---The message handler that `log_failure` needs.
---@param problem any
---@return any
function httpd.trace(problem) end

---@param problem any
---@param where string
function httpd.log_failure(problem, where) end

---@param request evhost.IncomingRequest
---@param status integer
---@param headers? table
---@param type string
---@param is_events? boolean
---@return boolean has_body
function httpd.begin_stream(request, status, headers, type, is_events) end

---@param request evhost.IncomingRequest
---@param ... string|number
---@return true? done
---@return string? message
---@return string? code
function httpd.write(request, ...) end

---@param request evhost.IncomingRequest
function httpd.end_stream(request) end

---@param request evhost.IncomingRequest
---@param headers table
---@param on_end fun(outcome: "returned"|"failed"|"cancelled") must not wait
---@return evhost.Stream stream nil if the request cannot be upgraded
function httpd.upgrade(request, headers, on_end) end

---@param path string
---@param folder? string
---@return evhost.httpd.File file nil on failure
---@return integer size or the message
---@return string tag or the code
---@return string date
function httpd.open_file(path, folder) end

---@param exchange evhost.httpd.Exchange
---@param file evhost.httpd.File
---@param status integer
---@param headers table
---@param type string
---@param offset integer
---@param length integer
function httpd.send_file(exchange, file, status, headers, type, offset, length) end

return httpd
