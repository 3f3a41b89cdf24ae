-- Starts the dashboard's server as the command line says, or ends the process with the reason.
local Backend = require "evhost.dashboard.backend"
local exit = require "evhost.cli.exit"
local internal = require "evhost.internal"
local log = require "evhost.log"
local tokens = require "evhost.dashboard.tokens"

local settings = internal.settings

local server = {}

local DEFAULT_PORT = "7420"
local LARGEST_BODY = 2 << 20 -- a payload of 1 MiB, with room for white space
local SHORTEST_GOOD_TOKEN = 16

---@return string
local function chosen_address()
  local given = settings.dashboard or DEFAULT_PORT
  local address = given:gsub("^:?(%d+)$", "127.0.0.1:%1")
  local kind, problem = internal.address_kind(address)
  if not kind then
    exit.usage(("bad address '%s' for the dashboard: %s"):format(given, problem), settings.command)
  end
  return address
end

---@param address string numeric
---@param keys evhost.dashboard.Keys
---@param has_tls boolean
local function warn_if_exposed(address, keys, has_tls)
  if address:find "^127%." or address:find "^%[::1%]" or address:find "^unix:" then
    return
  elseif not has_tls then
    log.warn "other machines can reach the dashboard, and its tokens cross the network unencrypted"
  end
  for _, token in pairs { keys.operator, keys.reader } do
    if #token < SHORTEST_GOOD_TOKEN then
      log.warn(("a token of under %d characters can be guessed"):format(SHORTEST_GOOD_TOKEN))
    end
  end
end

---@return string url
---@return evhost.dashboard.Keys keys
function server.start()
  local address = chosen_address()
  local is_built, serve = pcall(function()
    require "evhost.crypto"
    return require("evhost.http.server").serve
  end)
  if not is_built then
    exit.failure "the dashboard was not built: install OpenSSL and llhttp, and build evhost again"
  end
  local keys, problem = tokens.find()
  keys = keys or exit.failure(problem --[[@as string]])
  local tls = settings.tls_certificate
    and { certificate = settings.tls_certificate, key = settings.tls_key }
  local access = require("evhost.dashboard.access").new(keys, tls ~= nil)
  local routes = require "evhost.dashboard.routes"(access, Backend.new())
  local listening, refusal, code = serve(address, routes, { tls = tls, max_body = LARGEST_BODY })
  if not listening then
    local option = settings.command and "--listen" or "--dashboard"
    local hint = code == "EADDRINUSE" and ("; choose another port with %s"):format(option) or ""
    listening = exit.failure(("cannot serve the dashboard: %s%s"):format(refusal, hint))
  end
  address = internal.hide(listening):address()
  access:name_cookie_after(address)
  warn_if_exposed(address, keys, tls ~= nil)
  address = address:gsub("^0%.0%.0%.0:", "127.0.0.1:"):gsub("^%[::%]:", "[::1]:")
  return ("%s://%s/"):format(tls and "https" or "http", address), keys
end

return server
