-- evhost rename: moves history to a job's new name, or to a script's new path or name.
local exit = require "evhost.cli.exit"
local locations = require "evhost.storage.location"
local output = require "evhost.cli.output"
local source = require "evhost.cli.source"
local state = require "evhost.cli.state"
local statefile = require "evhost.statefile"

---@param namespace string
---@return string? path of the file that a host of that namespace uses, if it is told of no other
local function default_file(namespace)
  local location = not locations.given_state {}
    and locations.find { script = "-", name = namespace }
  return location and location.target or nil
end

---The default file is named after its namespace, and so must follow it. It is copied by SQLite,
---as another process may have it open, with changes that are only in its log.
---@param from string
---@param to string
local function move_file(from, to)
  local connection, problem = require("evhost.sqlite").open(from)
  local is_copied
  if connection then
    statefile.create(to) -- private to the user
    is_copied, problem = connection:run("VACUUM INTO :path", { { path = to } })
    connection:close()
  end
  if not is_copied then
    os.remove(to)
    exit.failure(
      ("cannot move the state to %s: %s\nGive the host --state %s."):format(to, problem, from)
    )
  end
  for _, suffix in ipairs { "", "-wal", "-shm" } do
    os.remove(from .. suffix)
  end
end

---@param new string a script's path, or a name
---@return string namespace
local function rename_namespace(new)
  local namespace = source.is_script(new) and locations.absolute(new) or new
  local old = state.locate()
  local file = old.target == default_file(old.namespace) and default_file(namespace)
  if file and statefile.status(file) then
    exit.failure(("'%s' has state already; to do without that, delete %s"):format(namespace, file))
  end
  state.ask("rename", { to = namespace })
  if file then
    state.close()
    move_file(old.target, file)
  end
  return namespace
end

---@param request evhost.cli.Request
return function(request)
  local first, second = table.unpack(request.operands)
  if not first then
    exit.usage("give a job and its new name, or the script's new path or name", "rename")
  end
  local name = second and state.ask("rename", { job = first, to = second }).job
    or rename_namespace(first)
  if request.json then
    output.json { [second and "job" or "namespace"] = name }
  else
    output.line("the history now belongs to " .. output.safe(name))
  end
  state.finish()
end
