-- The dashboard's tokens, and the codes of links that log in once.
local ev = require "evhost"
local internal = require "evhost.internal"

local tokens = {}

local CODE_LIFETIME = 3600

---@class evhost.dashboard.Keys
---@field operator? string the token that may act
---@field reader? string the token that only reads
---@field file? string where the operator's token is, if evhost has made it

local given ---@type evhost.dashboard.Keys?

---@param text? string
---@return string? token without the line end that a file of variables may leave on it
local function clean(text)
  local token = text and text:match "^%s*(.*%S)"
  pcall(ev.secret, token) -- which refuses one that is too short to mask
  return token
end

---Takes the tokens out of the environment, so that no child inherits them.
---@return evhost.dashboard.Keys
function tokens.take()
  given = given
    or {
      operator = clean(internal.take_variable "EVHOST_TOKEN"),
      reader = clean(internal.take_variable "EVHOST_READ_TOKEN"),
    }
  return given
end

---@return string
local function random_text()
  local crypto = require "evhost.crypto"
  return crypto.hex(crypto.random(24))
end

---Reads the user's token, and makes it if there is none yet.
---@param path string
---@return string? token
---@return string? problem
local function kept_token(path)
  local statefile = require "evhost.statefile"
  local is_there, problem = statefile.create(path)
  local facts = is_there and statefile.status(path)
  if not facts then
    return nil, problem
  elseif facts.owner ~= statefile.user() or facts.mode & tonumber("077", 8) ~= 0 then
    return nil, "other users can get at it; delete it, and a new one is made"
  end
  local lock <close>, unlockable = statefile.open(path, true)
  if not lock then
    return nil, unlockable
  end
  lock:lock(0) -- or workers that start together would each make their own
  local file <close> = assert(io.open(path, "r+"))
  local token = clean(file:read "a")
  if token then
    return token
  end
  token = random_text()
  local is_written, unwritable = file:write(token, "\n"):flush()
  return is_written and clean(token), unwritable
end

---The tokens of the environment or, if it has none, the one that evhost keeps for the user.
---@return evhost.dashboard.Keys? keys
---@return string? problem
function tokens.find()
  local keys = tokens.take()
  if keys.operator and keys.operator == keys.reader then
    return nil, "$EVHOST_TOKEN and $EVHOST_READ_TOKEN are the same, so a reader could act"
  elseif keys.operator or keys.reader then
    return keys
  end
  local folder = require("evhost.storage.location").default_folder()
  if not folder then
    return nil, "neither XDG_STATE_HOME nor HOME is set, to keep a token in: set $EVHOST_TOKEN"
  end
  local path = folder .. "/dashboard/token"
  local token, problem = kept_token(path)
  if not token then
    return nil, ("cannot keep a token in %s: %s (or set $EVHOST_TOKEN)"):format(path, problem)
  end
  return { operator = token, file = path }
end

---A code is an empty file beside the token. Any worker can remove it, and only one succeeds.
---@param keys evhost.dashboard.Keys
---@param code string
---@return string path
local function file_of(keys, code)
  local crypto = require "evhost.crypto"
  local expiry = code:match "^(%d+)%-" or "0"
  return ("%s.login-%s-%s"):format(keys.file, expiry, crypto.hex(crypto.hash("sha256", code)))
end

---@param keys evhost.dashboard.Keys with a `file`
---@return string code
function tokens.new_login_code(keys)
  local statefile = require "evhost.statefile"
  local folder = assert(keys.file):match "^.*/"
  for _, name in ipairs(statefile.list(folder)) do
    if tonumber(name:match "%.login%-(%d+)%-" or math.maxinteger) < os.time() then
      os.remove(folder .. name)
    end
  end
  local code = ("%d-%s"):format(os.time() + CODE_LIFETIME, random_text())
  assert(statefile.create(file_of(keys, code)))
  return code
end

---@param keys evhost.dashboard.Keys
---@param code string
---@return boolean was_unused
function tokens.use_login_code(keys, code)
  local is_fresh = keys.file ~= nil and (tonumber(code:match "^(%d+)%-") or 0) >= os.time()
  return is_fresh and os.remove(file_of(keys, code)) == true
end

return tokens
