-- The page's own address: the page for those who are logged in, and for others the way in.
local crypto = require "evhost.crypto"
local reply = require "evhost.dashboard.reply"
local tokens = require "evhost.dashboard.tokens"

local login = {}

---Where the page's files are.
login.FOLDER = assert(package.searchpath("evhost.dashboard.login", package.path)):match "^.*/"
  .. "page"

local FORM
do
  local file <close> = assert(io.open(login.FOLDER .. "/login.html"))
  FORM = file:read "a"
end

-- Even a style sheet needs a token, so the form has its style inside it.
local STYLE = crypto.base64(crypto.hash("sha256", FORM:match "<style>(.*)</style>"))
local POLICY = reply.POLICY:gsub("style%-src 'self'", ("style-src 'sha256-%s'"):format(STYLE))

---@param complaint? string
---@return evhost.HttpReply
function login.form(complaint)
  return {
    status = 401,
    body = FORM:gsub("{complaint}", complaint or ""),
    headers = {
      ["Content-Type"] = "text/html; charset=utf-8",
      ["Content-Security-Policy"] = POLICY,
    },
  }
end

---@param cookie? string
---@return evhost.HttpReply
local function to_page(cookie)
  return { status = 303, body = "", headers = { Location = "./", ["Set-Cookie"] = cookie } }
end

---@param access evhost.dashboard.Access
---@param request evhost.IncomingRequest
---@return evhost.HttpReply
function login.by_link(access, request)
  -- A program that previews links asks with HEAD, and must not use one up.
  local code = request.method == "GET" and request.query.login
  if type(code) == "string" and tokens.use_login_code(access.keys, code) then
    return to_page(access:session(request, "operator"))
  elseif access:identify(request) then
    return to_page()
  end
  return login.form "That link has been used, or is over an hour old."
end

---@param access evhost.dashboard.Access
---@param request evhost.IncomingRequest
---@return evhost.HttpReply
function login.by_form(access, request)
  local is_form = (request.headers["content-type"] or ""):find "^application/x%-www%-form%-url"
  local token = is_form and request:form().token
  local role = type(token) == "string" and access:role_of_token(token:match "^%s*(.*%S)" or "")
  return role and to_page(access:session(request, role)) or login.form "That is not the token."
end

return login
