-- What the two sides of a WebSocket's handshake have in common.
local crypto = require "evhost.crypto"

local handshake = {
  LIMITS = { max_message = 16 << 20, ping_interval = 30 },
  DEFAULT_PORTS = { ws = 80, http = 80, wss = 443, https = 443 },
}

---@param key string
---@return string
function handshake.answer_to(key)
  return crypto.base64(crypto.hash("sha1", key .. "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"))
end

---@param offered? string
---@param known string[]
---@return string? protocol the first that is offered
function handshake.choose_protocol(offered, known)
  for _, protocol in ipairs(known) do
    for item in (offered or ""):gmatch "[^,%s]+" do
      if item == protocol then
        return protocol
      end
    end
  end
  return nil
end

return handshake
