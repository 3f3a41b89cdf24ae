---@meta evhost.tls

---OpenSSL, for evhost.net.tls. Not for scripts.
local tls = {}

---@param is_server boolean
---@param ... string|false the texts of the certificate, the key and the authorities
---@return userdata? context
---@return string? problem
function tls.new_context(is_server, ...) end

---If it fails or is cancelled, the stream must be closed.
---@param stream evhost.Stream
---@param context userdata
---@param host? string which a client must give
---@return evhost.Stream? stream
---@return string? message
---@return string? code
function tls.start(stream, context, host) end

---@param stream evhost.Stream
---@return evhost.Certificate?
function tls.certificate(stream) end

---@param what string
---@param errno integer
---@return nil
---@return string message
---@return string code
function tls.failure(what, errno) end

return tls
