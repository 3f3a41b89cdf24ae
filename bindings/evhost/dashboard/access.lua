-- Who has sent a request: by its token, or by the cookie that a browser got for one.
local crypto = require "evhost.crypto"

local SESSION_LIFETIME = 14 * 86400
local ROLES = { "operator", "reader" }

---@alias evhost.dashboard.Role "operator"|"reader"

---@class evhost.dashboard.Access
---@field keys evhost.dashboard.Keys
---@field cookie string its name
---@field is_secure boolean whether the server itself has TLS
local Access = {}
Access.__index = Access

---@param keys evhost.dashboard.Keys
---@param is_secure boolean
---@return evhost.dashboard.Access
function Access.new(keys, is_secure)
  return setmetatable({ keys = keys, cookie = "evhost", is_secure = is_secure }, Access)
end

---A browser keeps one set of cookies for all ports of a host.
---@param address string
function Access:name_cookie_after(address)
  self.cookie = "evhost" .. (address:match ":(%d+)$" or "")
end

---@param token string
---@return evhost.dashboard.Role?
function Access:role_of_token(token)
  -- Digests are compared, so that the time taken does not tell a token's length either.
  local digest = crypto.hash("sha256", token)
  for _, role in ipairs(ROLES) do
    if self.keys[role] and crypto.equal(digest, crypto.hash("sha256", self.keys[role])) then
      return role
    end
  end
  return nil
end

---A session is only a signed time, so it holds in every worker and over a reload or a restart.
---@param token string
---@param expiry string
---@return string
local function sign(token, expiry)
  return crypto.hex(crypto.hmac("sha256", token, "evhost dashboard session until " .. expiry))
end

---@private
---@param cookies string
---@return evhost.dashboard.Role?
function Access:role_of_cookies(cookies)
  for expiry, signature in ("; " .. cookies):gmatch(";%s?" .. self.cookie .. "=(%d+)%.(%x+)") do
    for _, role in ipairs(tonumber(expiry) > os.time() and ROLES or {}) do
      if self.keys[role] and crypto.equal(signature, sign(self.keys[role], expiry)) then
        return role
      end
    end
  end
  return nil
end

---@param request evhost.IncomingRequest
---@return evhost.dashboard.Role? role
---@return boolean is_browser whether it came by a cookie
function Access:identify(request)
  -- A proxy's own login may leave another scheme here.
  local token = (request.headers.authorization or ""):match "^[Bb][Ee][Aa][Rr][Ee][Rr] +(.*)"
  if token then
    return self:role_of_token(token), false
  end
  return self:role_of_cookies(request.headers.cookie or ""), true
end

---Whether a browser says that our own page has sent this; nil if it says nothing.
---@param request evhost.IncomingRequest
---@return boolean?
function Access.is_from_our_page(request)
  local headers = request.headers
  if headers["sec-fetch-site"] then
    return headers["sec-fetch-site"] == "same-origin"
  elseif headers.origin then
    -- No other site's page can set the proxy's header.
    local host = headers.origin:match "^https?://(.+)"
    return host ~= nil and (host == headers.host or host == headers["x-forwarded-host"])
  end
  return nil
end

---With no `Path`, the cookie belongs to the folder of the page, under whatever a proxy calls that.
---@param request evhost.IncomingRequest
---@param role? evhost.dashboard.Role none to log out
---@return string set_cookie
function Access:session(request, role)
  local expiry = tostring(os.time() + SESSION_LIFETIME)
  local is_secure = self.is_secure or request.headers["x-forwarded-proto"] == "https"
  return ("%s=%s; Max-Age=%d; HttpOnly; SameSite=Lax%s"):format(
    self.cookie,
    role and expiry .. "." .. sign(self.keys[role], expiry) or "",
    role and SESSION_LIFETIME or 0,
    is_secure and "; Secure" or ""
  )
end

return Access
