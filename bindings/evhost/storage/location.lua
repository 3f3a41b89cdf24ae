-- Where a script's state is, and under which name.
local hash = require "evhost.storage.hash"
local thread = require "evhost.thread"

local locations = {}

local DEFAULT_LEASE = 10

---@class evhost.storage.Location
---@field kind "memory"|"sqlite"|"postgres"
---@field target string the path or URL
---@field display string the same without secrets, for messages
---@field namespace string
---@field script? string its absolute path, if the namespace comes from that
---@field lease? integer microseconds
---@field connection? evhost.SqliteConnection of a state in memory that is to be carried on

---@class evhost.storage.Choice
---@field script? string the script's path, if it has one
---@field state? string from the command line, which wins over $EVHOST_STATE
---@field name? string
---@field namespace? string in place of the script's path
---@field configured? { state?: string, name?: string, lease?: number } what yields to both

---@param name string
---@return string? value unless unset or empty
local function environment(name)
  local value = os.getenv(name)
  return value ~= "" and value or nil
end

---An absolute path that follows no links, so that a switched `current` link keeps its history.
---@param path string
---@return string
function locations.absolute(path)
  if path:sub(1, 1) ~= "/" then
    path = thread.working_directory() .. "/" .. path
  end
  local parts = {}
  for part in path:gmatch("[^/]+") do
    if part == ".." then
      parts[#parts] = nil
    elseif part ~= "." then
      parts[#parts + 1] = part
    end
  end
  return "/" .. table.concat(parts, "/")
end

local absolute = locations.absolute

---@return string? folder where evhost keeps the user's files, if the user has a home
function locations.default_folder()
  local base = environment("XDG_STATE_HOME")
  if not base or base:sub(1, 1) ~= "/" then
    base = environment("HOME") and environment("HOME") .. "/.local/state"
  end
  return base and base .. "/evhost"
end

---@param namespace string
---@return string? path
---@return string? message
local function default_path(namespace)
  local folder = locations.default_folder()
  if not folder then
    return nil, "neither XDG_STATE_HOME nor HOME is set: choose a place with --state"
  end
  local label = namespace:match("[^/]*$"):gsub("%.lua$", ""):gsub("[^%w_-]", "_"):sub(1, 40)
  return ("%s/%s-%016x.db"):format(folder, label, hash(namespace))
end

---@param url string
---@param name? string
---@param lease number
---@return evhost.storage.Location? location
---@return string? message
local function on_postgres(url, name, lease)
  local scheme, rest = url:match("^(%a+://)(.*)")
  -- libpq would take part of such a password for the host's name, and quote it in its errors.
  if rest:find("[@/?].*@") then
    return nil, "in a PostgreSQL URL, write @ as %40, / as %2F and ? as %3F inside a password"
  elseif not name then
    return nil, "state in PostgreSQL needs --name NAME, which all hosts of a service share"
  end
  local address, query = rest:gsub("^([^:@]*):[^@]*@", "%1@"):match("^([^?]*)(.*)")
  if (address .. query:gsub("[?&]%a*password=[^&]*", "")):lower():find("password=") then
    return nil, "in a PostgreSQL URL, parameters begin with ?, are joined by &, and are lower case"
  end
  local shown = {}
  for key, value in query:gmatch("[?&](%a+)=([^&]*)") do
    if key == "host" or key == "port" or key == "dbname" or key == "user" then
      shown[#shown + 1] = key .. "=" .. value
    end
  end
  return {
    kind = "postgres",
    target = scheme:lower() .. rest,
    display = scheme .. address .. (#shown > 0 and "?" .. table.concat(shown, "&") or ""),
    namespace = name,
    lease = math.floor(lease * 1e6),
  }
end

---Taken for a path, a mistyped URL would split a service's hosts, and put its password in the log.
---@param state string
---@return boolean
local function is_connection_string(state)
  local text = state:lower()
  return (text:find("://") or text:find("password%s*=") or text:find("^%W*postgres%a*:")) ~= nil
end

---@param choice evhost.storage.Choice
---@return string? state if it was given from outside the script
function locations.given_state(choice)
  return choice.state or environment("EVHOST_STATE")
end

---@param url string
---@return string url without its password
---@return string? password
function locations.split_password(url)
  local password = url:match "^%a+://[^:@/]*:([^@]*)@" or url:match "[?&]password=([^&]*)"
  url = url:gsub("^(%a+://[^:@/]*):[^@]*@", "%1@"):gsub("([?&])%a*password=[^&]*&?", "%1")
  return url:gsub("[?&]$", ""),
    password and password:gsub("%%(%x%x)", function(digits)
      return string.char(tonumber(digits, 16))
    end)
end

---@param choice evhost.storage.Choice
---@return evhost.storage.Location? location
---@return string? message
function locations.find(choice)
  local configured = choice.configured or {}
  local state = locations.given_state(choice) or configured.state
  local name = choice.name or configured.name
  local scheme = state and state:match("^([%w+]+)://")
  if state == "" or name == "" then
    return nil, ("the %s is empty"):format(name == "" and "name" or "place of the state")
  elseif scheme and (scheme:lower() == "postgres" or scheme:lower() == "postgresql") then
    return on_postgres(state --[[@as string]], name, configured.lease or DEFAULT_LEASE)
  elseif state and not is_connection_string(state) and state:find "/%.?%.?$" then
    return nil, ("the state must be a file, and '%s' names a folder"):format(state)
  elseif state and is_connection_string(state) then
    return nil, "the state must be a path, 'memory', or a URL that begins with postgres://"
  end
  local namespace = name or choice.namespace or choice.script and absolute(choice.script) or "-"
  if state == "memory" or not (state or choice.script) then
    return { kind = "memory", target = "", display = "memory", namespace = namespace }
  end
  local path, problem = state and absolute(state), nil
  if not path then
    path, problem = default_path(namespace)
  end
  local script = not name and choice.script and absolute(choice.script) or nil
  local location = { kind = "sqlite", target = path, display = path, namespace = namespace }
  location.script = script
  return path and location, problem
end

return locations
