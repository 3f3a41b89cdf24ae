---@meta

---@class evhost
local ev = {}

---@class evhost.Server: evhost.Handle
local Server = {}

---Where it listens, with the port that it got: "127.0.0.1:43117", "[::1]:80" or "unix:PATH".
---@return string
function Server:address() end

---The same as `cancel`: stops accepting, and leaves its connections running.
function Server:close() end

---@class evhost.Stream
local Stream = {}

---The address of this end of a socket.
---@return string? address
---@return string? message
---@return string? code
function Stream:address() end

---The address of the other end of a socket.
---@return string? address
---@return string? message
---@return string? code
function Stream:peer() end

---Files are PEM. An option may also be such a text itself.
---@class evhost.TlsOptions
---@field certificate? string this side's, followed by its chain
---@field key? string its private key; by default in the certificate's file
---@field ca_file? string the authorities to trust; a server that has any asks clients for a certificate
---@field host? string the name that a client expects; by default the one that it connected to

---@class evhost.Certificate
---@field subject string such as "CN=example.org"
---@field issuer string
---@field names string[] the host names and addresses that it is for
---@field starts integer a Unix time
---@field expires integer a Unix time

---Starts TLS on a socket. A stream that fails, or is cancelled meanwhile, is closed.
---@param options? evhost.TlsOptions
---@return evhost.Stream? self
---@return string? message
---@return string? code
function Stream:starttls(options) end

---@return evhost.Certificate? certificate the peer's, which has been verified; nil for none
function Stream:certificate() end

---Accepts connections. Each gets a task that runs `fn`, and is closed when that ends.
---@param address string "host:port", "[IPv6]:port" or "unix:PATH"; port 0 picks a free one
---@param fn fun(stream: evhost.Stream, peer: string)
---@param options? {tls?: evhost.TlsOptions}
---@return evhost.Server? server
---@return string? message
---@return string? code
function ev.listen(address, fn, options) end

---Connects to the first of the host's addresses that answers.
---@param address string "host:port", "[IPv6]:port" or "unix:PATH"
---@param options? {tls?: boolean|evhost.TlsOptions}
---@return evhost.Stream? stream
---@return string? message
---@return string? code
function ev.connect(address, options) end
