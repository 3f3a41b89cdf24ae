---@meta evhost.crypto

---Digests and random bytes, on OpenSSL.
local crypto = {}

---The digest, as raw bytes.
---@param algorithm string such as "sha256"
---@param text string
---@return string
function crypto.hash(algorithm, text) end

---The HMAC, as raw bytes.
---@param algorithm string
---@param key string
---@param text string
---@return string
function crypto.hmac(algorithm, key, text) end

---Bytes that are fit for secrets.
---@param count integer
---@return string
function crypto.random(count) end

---Compares in a time that depends only on the lengths.
---@param a string
---@param b string
---@return boolean
function crypto.equal(a, b) end

---In lower case.
---@param bytes string
---@return string
function crypto.hex(bytes) end

---Takes either case.
---@param text string
---@return string? bytes
---@return string? message
---@return string? code
function crypto.from_hex(text) end

---On one line.
---@param bytes string
---@param alphabet? "standard"|"url" "url" has "-" and "_", and no padding
---@return string
function crypto.base64(bytes, alphabet) end

---Takes either alphabet, with or without padding and line breaks.
---@param text string
---@return string? bytes
---@return string? message
---@return string? code
function crypto.from_base64(text) end

return crypto
