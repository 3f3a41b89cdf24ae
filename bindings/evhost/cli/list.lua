-- evhost list: the services that this user has run here, and the namespaces of their states.
local errors = require "evhost.storage.errors"
local exit = require "evhost.cli.exit"
local locations = require "evhost.storage.location"
local output = require "evhost.cli.output"
local registry = require "evhost.storage.registry"
local show = require "evhost.cli.show"
local statefile = require "evhost.statefile"
local storage = require "evhost.storage"

local settings = require("evhost.internal").settings

local COLUMNS = {
  { title = "NAME" },
  { title = "HOSTS" },
  { title = "JOBS" },
  { title = "BAD" },
  { title = "STATE" },
  { title = "SCRIPT" },
}

---@param location evhost.storage.Location
---@return { name: string }[]
local function namespaces_at(location)
  local db = require("evhost.storage." .. location.kind).connect(location, "reader")
  local found = db:read_format() and db:execute "SELECT name FROM evhost_namespaces" or {}
  db:close()
  return found
end

---@param place string
---@param services table<string, table> by place and name; gets those of the place
---@return string? problem
local function add_state(place, services)
  local location, problem = locations.find { state = place, name = "-" }
  if not location or location.kind == "memory" then
    return problem or "state in memory cannot be read from outside its host"
  end
  local is_read, found = xpcall(namespaces_at, errors.catch, location)
  if not is_read then
    return ("no usable state at %s: %s"):format(location.display, found)
  end
  for _, namespace in ipairs(found) do
    location.namespace = namespace.name
    local opened <close>, refusal = storage.open(location)
    local health = opened and require("evhost.control").ask(opened, "health")
    local service = { name = namespace.name, state = location.display }
    services[locations.split_password(location.target) .. "\0" .. service.name] = service
    problem = problem or refusal
    if health then
      service.jobs, service.hosts, service.bad = health.jobs, health.hosts, 0
      service.running = health.hosts > 0
      for _ in pairs(health.bad) do
        service.bad = service.bad + 1
      end
    end
  end
  return problem
end

---Files only: a database may need a password, or be out of reach, so it is asked only by name.
---@param entries evhost.storage.Entry[]
---@return table<string, true>
local function known_files(entries)
  local files, folder = {}, locations.default_folder()
  for _, name in ipairs(folder and statefile.list(folder) or {}) do
    files[folder .. "/" .. name] = name:find "%.db$" and true
  end
  for _, entry in ipairs(entries) do
    files[entry.state] = entry.state:find "^/" and statefile.status(entry.state) and true
  end
  return files
end

---@param request evhost.cli.Request
return function(request)
  output.begin()
  local given, entries, services = locations.given_state(settings), registry.list(), {}
  for place in pairs(given and { [given] = true } or known_files(entries)) do
    local problem = add_state(place, services)
    if problem then
      output.exit_code = 1
      exit.complain(problem)
    end
  end
  for _, entry in ipairs(entries) do
    local key = entry.state .. "\0" .. entry.namespace
    local is_unread = entry.state:find "://" or entry.state == "memory" and entry.is_live
    if is_unread and not given and not services[key] then
      local location = locations.find { state = entry.state, name = entry.namespace }
      services[key] = location and { name = entry.namespace, state = location.display }
    end
    local service = services[key]
    if service and (entry.is_live or not service.script) then
      service.script, service.running = entry.script, service.running or entry.is_live
    end
  end
  local list, rows = {}, {}
  for _, service in pairs(services) do
    list[#list + 1] = (settings.name or service.name) == service.name and service or nil
  end
  table.sort(list, function(a, b)
    return a.name < b.name or a.name == b.name and a.state < b.state
  end)
  for i, one in ipairs(list) do
    if request.json then
      output.json(show.fields(one, "name state script running hosts jobs bad"))
    else
      local hosts, script =
        one.hosts or one.running and "1+" or "-", one.script ~= one.name and one.script
      -- stylua: ignore
      rows[i] = {
        one.name, tostring(hosts), tostring(one.jobs or "-"), tostring(one.bad or "-"), one.state,
        script or nil,
      }
    end
  end
  if rows[1] then
    output.table(COLUMNS, rows)
  end
  local none = "no service was found; --state lists those of a file or a database"
  output.finish(not (list[1] or request.json) and none or nil)
end
