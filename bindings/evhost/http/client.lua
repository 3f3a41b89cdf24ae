-- The HTTP client. It follows redirects itself, since libcurl would send a header such as
-- X-Api-Key on to any host.
require "evhost"
local internal = require "evhost.internal"
local check_extra = require("evhost.options").check_extra
local read_request = require "evhost.http.request"
local take_turn = require "evhost.take_turn"

local http = {}

local REDIRECTS = { [301] = true, [302] = true, [303] = true, [307] = true, [308] = true }

-- The only headers that follow a redirect to another origin.
local HARMLESS = {}
for name in
  ([[accept accept-encoding accept-language cache-control content-encoding content-language
  content-type if-modified-since if-none-match if-range range user-agent]]):gmatch "%S+"
do
  HARMLESS[name] = true
end

local Headers = {
  __index = function(headers, name)
    return type(name) == "string" and rawget(headers, name:lower()) or nil
  end,
}

local EMFILE, ENFILE = 24, 23

local curl ---@module "evhost.curl"

---A program that only serves never pays for libcurl.
---@return boolean is_loaded false if there is no fd to load it with
local function load_curl()
  local probe, _, errno = io.open "/dev/null"
  if probe then
    probe:close()
  elseif errno == EMFILE or errno == ENFILE then
    return false
  end
  if not package.searchpath("evhost.curl", package.cpath) then
    error("the HTTP client was not built: install libcurl4-openssl-dev, and build evhost again", 0)
  end
  curl = require "evhost.curl"
  return true
end

---@param url string
---@return evhost.curl.Url? parts
---@return string? reason which does not quote the URL: there is no telling where its password is
local function parse(url)
  if not url:find "^[Hh][Tt][Tt][Pp][Ss]?://" then
    return nil, "it must begin with http:// or https://"
  end
  return curl.parse(url)
end

---A message names no more than the origin, since a webhook's path or query is its password.
---@param plan evhost.http.Plan
---@param peer evhost.curl.Url
---@param reason string from the server or libcurl, which quotes a proxy's URL
---@return string
local function describe(plan, peer, reason)
  reason = reason:gsub("'.*@", "'"):gsub("%c", " "):gsub("\xC2[\x80-\x9F]", " ")
  return ("%s %s: %s"):format(plan.method, peer.url:match "^%a+://[^/]*", reason)
end

---@param host string
---@return boolean
local function is_loopback(host)
  return host:lower() == "localhost" or host == "[::1]" or host:find "^127%.%d+%.%d+%.%d+$" ~= nil
end

---@param from evhost.curl.Url
---@param to evhost.curl.Url
---@return boolean
local function may_share_secrets(from, to)
  local is_upgrade = from.scheme .. from.port == "http80" and to.scheme .. to.port == "https443"
  return from.host:lower() == to.host:lower()
    and (is_upgrade or (from.scheme == to.scheme and from.port == to.port))
end

---@param plan evhost.http.Plan
---@param is_kept fun(name: string): any
local function keep_headers(plan, is_kept)
  local kept = {}
  for _, field in ipairs(plan.fields) do
    kept[#kept + 1] = is_kept(field.name) and field or nil
  end
  plan.fields = kept
end

---@param plan evhost.http.Plan
---@param status integer
---@param from evhost.curl.Url
---@param to evhost.curl.Url
local function redirect(plan, status, from, to)
  if (status == 303 and plan.method ~= "HEAD") or (status < 303 and plan.method == "POST") then
    plan.method, plan.body, plan.body_file, plan.content_type = "GET", nil, nil, nil
    keep_headers(plan, function(name)
      return not name:find "^content%-"
    end)
  end
  if not may_share_secrets(from, to) then
    plan.unix_socket = nil
    keep_headers(plan, function(name)
      return HARMLESS[name]
    end)
  elseif not to.user then
    to.user, to.password = from.user, from.password
  end
end

---@param plan evhost.http.Plan
---@return string[]
local function header_lines(plan)
  local lines, given = {}, {}
  for i, field in ipairs(plan.fields) do
    lines[i], given[field.name] = field.line, true
  end
  -- Unless told otherwise, libcurl calls a body a form, and asks before it sends a large one.
  if plan.body or plan.body_file then
    lines[#lines + 1] = not given.expect and "Expect:" or nil
    if not given["content-type"] then
      lines[#lines + 1] = "Content-Type:" .. (plan.content_type and " " .. plan.content_type or "")
    end
  end
  return lines
end

---@param plan evhost.http.Plan
---@return evhost.HttpResponse? response
---@return string? message
---@return string|evhost.HttpResponse|nil detail
local function send(plan)
  take_turn()
  if not (curl or load_curl()) then
    return nil, plan.method .. ": too many open files", "EMFILE"
  end
  local peer, problem = parse(plan.url)
  if not peer then
    return nil, ("%s: bad URL: %s"):format(plan.method, problem), "EINVAL"
  end
  local proxy, followed, elapsed = plan.proxy, 0, 0
  while true do
    plan.url, plan.user, plan.password = peer.url, peer.user, peer.password
    plan.proxy = proxy or is_loopback(peer.host) and "" or nil
    plan.headers = header_lines(plan)
    local response, text, detail = curl.perform(plan)
    if not response then
      return nil, describe(plan, peer, text), detail
    end
    elapsed, plan.timeout = elapsed + response.elapsed, plan.timeout - response.elapsed
    if not (detail and REDIRECTS[response.status] and plan.redirects > 0) then
      response.url, response.elapsed = peer.url, elapsed
      setmetatable(response.headers, Headers)
      if plan.check and response.status >= 400 then
        return nil, describe(plan, peer, "status " .. text:sub(1, 80):match "^%S*%s*(.*)"), response
      end
      return response
    end
    followed = followed + 1
    if followed > plan.redirects then
      return nil, describe(plan, peer, ("over %d redirects"):format(followed - 1)), "ELOOP"
    end
    local target, why = parse(detail)
    if not target then
      return nil, describe(plan, peer, "redirected to a bad URL: " .. why), "EPROTO"
    end
    redirect(plan, response.status, peer, target)
    peer = target
  end
end

---Raises at the line that called the public function `what`.
---@param what string
---@param request any
---@return evhost.http.Plan
local function check(what, request)
  local ok, plan = pcall(read_request, request)
  if not ok then
    error(("%s: %s"):format(what, plan), 3)
  end
  return plan
end

---@param request evhost.HttpRequest
---@return evhost.HttpResponse? response
---@return string? message
---@return string|evhost.HttpResponse|nil detail
function http.request(request, ...)
  check_extra("http.request", ...)
  local plan = check("http.request", request)
  internal.check_mode "an HTTP request"
  return send(plan)
end

---@param url string
---@param options? evhost.HttpOptions
---@return evhost.HttpResponse? response
---@return string? message
---@return string|evhost.HttpResponse|nil detail
function http.get(url, options, ...)
  check_extra("http.get", ...)
  if type(url) ~= "string" then
    error("http.get: url must be a string, got " .. type(url), 2)
  elseif options ~= nil and type(options) ~= "table" then
    error("http.get: expected a table of options, got " .. type(options), 2)
  end
  local request = { url = url, method = "GET" }
  for name, value in pairs(options or {}) do
    if request[name] then
      error(("http.get: option '%s' is for http.request"):format(name), 2)
    end
    request[name] = value
  end
  local plan = check("http.get", request)
  internal.check_mode "an HTTP request"
  return send(plan)
end

return http
