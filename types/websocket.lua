---@meta evhost.websocket

---WebSockets on streams, for evhost.http. Not for scripts.
local websocket = {}

---@param stream evhost.Stream whose handshake is done
---@param is_client boolean
---@param protocol? string
---@param max_message number
---@param ping_interval number
---@param send_timeout? number
---@return evhost.WebSocket
function websocket.open(stream, is_client, protocol, max_message, ping_interval, send_timeout) end

return websocket
