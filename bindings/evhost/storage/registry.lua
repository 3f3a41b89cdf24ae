-- Which state each script on this machine uses. A host notes that here, so that a command finds the
-- same state, and so that a script which is reached by a second path is not run twice.
local hash = require "evhost.storage.hash"
local locations = require "evhost.storage.location"
local statefile = require "evhost.statefile"
local thread = require "evhost.thread"

local registry = {}

local FORMAT = "<s2s2s2i8BBBi8"
local LARGEST_ENTRY = 16384
local WRITABLE_BY_OTHERS = tonumber("022", 8)
local FIRST_LOGIN_UID = 1000

-- A cleaner of /var/tmp removes what has not been touched for weeks.
local REFRESH = 86400

---@class evhost.storage.Entry
---@field script string
---@field state string
---@field namespace string
---@field time integer
---@field is_given boolean whether the state came from outside the script
---@field is_named boolean
---@field is_default boolean whether the state is the one that the namespace leads to
---@field configured integer stands for what the script had given `ev.configure`
---@field is_live? boolean
---@field user? integer who wrote it
---@field is_trusted? boolean
---@field path? string

---@return string
local function base()
  local chosen = os.getenv "EVHOST_REGISTRY"
  return chosen ~= "" and chosen or "/var/tmp"
end

---@param user integer
---@return string
local function place_of(user)
  return ("%s/evhost-%d"):format(base(), user)
end

---Anybody can make a folder of that name, so it counts only if the user has.
---@param user integer
---@return string? folder
local function folder_of(user)
  local folder = place_of(user)
  local facts = statefile.status(folder, true)
  return facts
      and facts.kind == "folder"
      and facts.owner == user
      and facts.mode & WRITABLE_BY_OTHERS == 0
      and folder
    or nil
end

---Nothing is made inside a folder before it is known to be ours: links there could lead anywhere.
---@return string? folder nil if it cannot be made
local function own_folder()
  statefile.create(place_of(statefile.user()) .. "/")
  local folder = folder_of(statefile.user())
  return folder and statefile.create(folder .. "/lock") and folder
end

---@return string? problem if something else is in the place of this user's folder
local function obstacle()
  local place = place_of(statefile.user())
  local is_taken = statefile.status(place, true) and not folder_of(statefile.user())
  return is_taken and place .. " is not a private folder of this user's" or nil
end

---Root must not be led to a state that just anybody has chosen. A service's user may lead it only
---to a file of its own: a server would be given root's password.
---@param entry evhost.storage.Entry
---@param user integer who wrote it
---@param script string
---@return boolean
local function is_trusted(entry, user, script)
  if user == statefile.user() or user == (statefile.status(script) or {}).owner then
    return true
  end
  local file = entry.state:sub(1, 1) == "/" and statefile.status(entry.state)
  return user < FIRST_LOGIN_UID and file and file.kind == "file" and file.owner == user or false
end

---@param path string
---@return evhost.storage.Entry?
local function read_entry(path)
  local facts = statefile.status(path, true)
  local handle <close> = facts and facts.kind == "file" and statefile.open(path) or nil
  local file <close> = handle and io.open(path, "rb")
  local is_whole, script, state, namespace, time, given, named, default, configured =
    pcall(string.unpack, FORMAT, file and file:read(LARGEST_ENTRY))
  -- stylua: ignore
  return is_whole and {
    script = script, state = state, namespace = namespace, time = time, is_given = given == 1,
    is_named = named == 1, is_default = default == 1, configured = configured,
    is_live = assert(handle):held(0), path = path,
  } or nil
end

---@param real string
---@return string
local function prefix_of(real)
  return ("%016x-"):format(hash(real:match "[^/]*$"))
end

---One user's entries for a script, by whatever path, newest first.
---@param user integer
---@param script string absolute
---@param entries evhost.storage.Entry[] gets them
local function add_entries(user, script, entries)
  local folder, real = folder_of(user), statefile.real_path(script) or script
  local prefix = prefix_of(real)
  for _, name in ipairs(folder and statefile.list(folder) or {}) do
    local entry = name:sub(1, #prefix) == prefix and read_entry(folder .. "/" .. name)
    local other = entry and statefile.real_path(entry.script)
    if entry and (entry.script == script or other == real) then
      entry.user, entry.is_trusted = user, is_trusted(entry, user, script)
      table.insert(entries, entry)
    elseif entry and not (other or entry.is_live) and user == statefile.user() then
      os.remove(entry.path)
    end
  end
  table.sort(entries, function(a, b)
    return a.time > b.time
  end)
end

---@return evhost.storage.Entry[] entries all of this user's
function registry.list()
  local folder, entries = folder_of(statefile.user()), {}
  for _, name in ipairs(folder and statefile.list(folder) or {}) do
    entries[#entries + 1] = read_entry(folder .. "/" .. name)
  end
  return entries
end

---@param entry evhost.storage.Entry
---@return evhost.FileHandle? handle which shows that the host is alive
local function write_entry(entry)
  local real = statefile.real_path(entry.script) or entry.script
  local name = prefix_of(real)
    .. ("%016x"):format(hash(entry.script .. "\0" .. entry.state .. "\0" .. entry.namespace))
  local folder = own_folder()
  local path = folder and folder .. "/" .. name
  local file <close> = path and statefile.create(path) and io.open(path, "r+b") or nil
  if not (path and file) then
    return nil
  end
  local function flag(value)
    return value and 1 or 0
  end
  -- stylua: ignore
  file:write(FORMAT:pack(entry.script, entry.state, entry.namespace, (thread.clock()),
    flag(entry.is_given), flag(entry.is_named), flag(entry.is_default), entry.configured))
  return (statefile.open(path))
end

---@param configured { state?: string, name?: string }
---@return integer
local function digest(configured)
  return hash(locations.split_password(configured.state or "") .. "\0" .. (configured.name or ""))
end

---@param choice evhost.storage.Choice
---@param location evhost.storage.Location
---@return evhost.storage.Entry
local function entry_for(choice, location)
  local configured, is_given = choice.configured or {}, locations.given_state(choice) ~= nil
  -- stylua: ignore
  return {
    script = locations.absolute(choice.script), namespace = location.namespace, time = 0,
    state = location.kind == "memory" and "memory" or locations.split_password(location.target),
    is_given = is_given, is_named = (choice.name or configured.name) ~= nil,
    is_default = not (is_given or configured.state), configured = digest(configured),
  }
end

---The namespace that this script has had under another path, if it is to go on with that.
---@param ours evhost.storage.Entry
---@return string?
local function shared_namespace(ours)
  local entries, own, latest = {}, nil, nil
  add_entries(statefile.user(), ours.script, entries)
  for _, entry in ipairs(not ours.is_named and entries or {}) do
    if
      not entry.is_named and (entry.state == ours.state or entry.is_default and ours.is_default)
    then
      if entry.is_live then
        return entry.namespace
      end
      own, latest = own or entry.script == ours.script and entry or nil, latest or entry
    end
  end
  local has_own_file = ours.is_default and statefile.status(ours.state)
  return own and own.namespace or not has_own_file and latest and latest.namespace or nil
end

---@param entry evhost.storage.Entry
local function register(entry)
  local handle = write_entry(entry)
  if handle then
    handle:share(0)
    registry.held = handle
  end
end

---Finds a host's state, and notes it. Where nothing can be noted, commands need the host's options.
---@param choice evhost.storage.Choice
---@return evhost.storage.Location? location
---@return string? message
function registry.for_host(choice)
  local location, problem = locations.find(choice)
  if not (location and choice.script and statefile.real_path(choice.script)) then
    return location, problem
  end
  local folder = own_folder()
  local lock <close> = folder and statefile.open(folder .. "/lock", true) or nil
  if lock then
    lock:lock(0) -- or two hosts that start together would each miss the other
    choice.namespace = shared_namespace(entry_for(choice, location))
    location = assert(locations.find(choice))
    local entry = entry_for(choice, location)
    register(entry)
    if location.kind ~= "memory" then
      require("evhost.service.background")(require("evhost").every, REFRESH, register, entry)
    end
  elseif obstacle() then
    require("evhost.log").warn(obstacle() .. ", so commands will need --state and --name")
  end
  return location
end

---The entries that agree with what the command was given.
---@param choice evhost.storage.Choice
---@return evhost.storage.Entry[]
local function candidates(choice)
  local entries, script, user = {}, locations.absolute(choice.script), statefile.user()
  add_entries(user, script, entries)
  for _, name in ipairs(user == 0 and statefile.list(base()) or {}) do
    local other = math.tointeger(name:match "^evhost%-(%d+)$")
    if other and other ~= 0 then
      add_entries(other, script, entries)
    end
  end
  local state, agreeing = locations.given_state(choice), {}
  state = state
    and (
      state:find "://" and locations.split_password(state)
      or state == "memory" and state
      or locations.absolute(state)
    )
  for _, entry in ipairs(entries) do
    local agrees = (state or entry.state) == entry.state
      and (choice.name or entry.namespace) == entry.namespace
    agreeing[#agreeing + 1] = agrees and (entry.is_live or entry.state ~= "memory") and entry or nil
  end
  return agreeing
end

---Another user may have chosen the text, and the reader is likely to paste it into a shell.
---@param text string
---@return string
local function quote(text)
  return "'" .. text:gsub("%c", "?"):gsub("'", "'\\''") .. "'"
end

---@param entries evhost.storage.Entry[]
---@param reason string
---@return nil
---@return string message
local function refuse(entries, reason)
  local lines = { reason .. "; say which one is meant:" }
  for _, entry in ipairs(entries) do
    lines[#lines + 1] = ("  --state %s --name %s"):format(
      quote(entry.state),
      quote(entry.namespace)
    )
  end
  return nil, table.concat(lines, "\n")
end

---Whether two other users claim the script. The times and locks of either could be made up.
---@param entries evhost.storage.Entry[]
---@return boolean
local function is_contested(entries)
  local claimant
  for _, entry in ipairs(entries) do
    if entry.user ~= statefile.user() then
      if (claimant or entry.user) ~= entry.user then
        return true
      end
      claimant = entry.user
    end
  end
  return false
end

---The entry of the host that runs the script, or else of the one that last did.
---@param choice evhost.storage.Choice
---@return evhost.storage.Entry? entry
---@return string? message
local function find_host(choice)
  local trusted, others, live, is_listed = {}, {}, {}, {}
  for _, entry in ipairs(candidates(choice)) do
    local name = entry.state .. "\0" .. entry.namespace
    table.insert(entry.is_trusted and trusted or others, entry)
    if entry.is_trusted and entry.is_live and not is_listed[name] then
      live[#live + 1], is_listed[name] = entry, true
    end
  end
  if live[2] then
    return refuse(live, "several hosts run this script, with different states")
  elseif is_contested(trusted) then
    return refuse(trusted, "several users have run this script")
  elseif not live[1] and others[1] and (others[1].is_live or not trusted[1]) then
    return refuse(others, "another user runs this script")
  end
  return live[1] or trusted[1]
end

---Finds the state for a command: what it was not given, it takes from the script's host.
---@param choice evhost.storage.Choice
---@return evhost.storage.Location? location
---@return string? message
function registry.for_command(choice)
  local is_complete = locations.given_state(choice) and choice.name
  if is_complete or not choice.script then
    return locations.find(choice)
  end
  local entry, problem = find_host(choice)
  if problem then
    return nil, problem
  elseif not (entry or locations.given_state(choice) or choice.name) and obstacle() then
    return nil, obstacle() .. ", so hosts cannot be found: give --state and --name"
  end
  -- The script may have been edited since its host ended, and then knows better.
  local configured = choice.configured or {}
  local is_edited = entry
    and (configured.state or configured.name)
    and digest(configured) ~= entry.configured
  if entry and (entry.is_live or entry.is_given or not is_edited) then
    local is_configured = configured.state
      and locations.split_password(configured.state) == entry.state
    local state = locations.given_state(choice) or is_configured and configured.state or entry.state
    choice = { script = choice.script, state = state, configured = configured }
    choice[entry.is_named and "name" or "namespace"] = entry.namespace
  end
  return locations.find(choice)
end

---The same for `evhost run`, which also notes a state that only the script knows of.
---@param choice evhost.storage.Choice
---@return evhost.storage.Location? location
---@return string? message
function registry.for_run(choice)
  local location, problem = registry.for_command(choice)
  local configured = choice.configured or {}
  local is_news = location and choice.script and (configured.state or configured.name)
  if is_news and not (locations.given_state(choice) or choice.name) then
    local own = locations.find(choice)
    if
      own
      and location
      and own.target == location.target
      and own.namespace == location.namespace
    then
      local _ <close> = write_entry(entry_for(choice, location))
    end
  end
  return location, problem
end

return registry
