-- The commands and options that the command line has.
local internal = require "evhost.internal"

local settings = internal.settings

local grammar = {}

local MOST_WORKERS = 1024

local HOST_OPTIONS = "-e --workers --watch --dashboard --tls-certificate --tls-key"
local CRONTAB_OPTIONS = "--dialect --overlap --catch-up"
local SHARED_OPTIONS = CRONTAB_OPTIONS .. " --crontab --state --name --host --grace --log --help"

---@class evhost.cli.Command
---@field options string
---@field job? "required"|"optional"
---@field operands? integer how many more may follow the job
---@field executes? boolean whether it runs the script's top level
---@field needs_no_script? boolean
---@field module? string in cli/, if not that of its name

---@type table<string, evhost.cli.Command>
local COMMANDS = {
  check = { options = "-e", executes = true },
  next = { options = "-e -n --tz --from --json", job = "optional", executes = true },
  run = { options = "-e", job = "required", executes = true },
  status = { options = "--json --prometheus", job = "optional" },
  history = { options = "-n --json --status --since --before --key --text", job = "optional" },
  logs = { options = "-n --json -f --follow --id", job = "optional" },
  queue = { options = "-n --json --key", job = "optional" },
  show = { options = "--json --id", module = "show_run" },
  tasks = { options = "--json" },
  actions = { options = "-n --json", job = "optional" },
  list = { options = "--json", needs_no_script = true },
  enqueue = {
    options = "--json --wait --after --at --priority --key --unique-for --replace --lock",
    job = "required",
    operands = 1,
  },
  backfill = { options = "--json --from --to --dry-run", job = "required" },
  cancel = { options = "--json --id", job = "optional" },
  retry = { options = "--json --id --from --failed", job = "optional" },
  send = { options = "--json --id", operands = 2 },
  pause = { options = "--json --all --for --reason", job = "optional" },
  resume = { options = "--json --all", job = "optional", module = "pause" },
  rename = { options = "--json", operands = 2 },
  forget = { options = "--json --all --failed --force", job = "optional" },
  dashboard = { options = "--listen --tls-certificate --tls-key" },
}

---@param value string
---@param most integer
---@return integer? number
---@return string? problem
local function whole_number(value, most)
  local number = value:find "^%d+$" and math.tointeger(tonumber(value))
  if not number or number < 1 or number > most then
    return nil, ("must be a whole number from 1 to %d, got '%s'"):format(most, value)
  end
  return number
end

---@param value string
---@return number? seconds
---@return string? problem
local function read_grace(value)
  local seconds, problem = internal.duration(value)
  if seconds then
    internal.set_grace(seconds)
  end
  return seconds, problem
end

---@param value string
---@return string? format
---@return string problem
local function read_log(value)
  return pcall(require("evhost.log").set_format, value) and value or nil, "must be text or json"
end

---@param module string has the choices, and is loaded only when the option is used
---@param field? string
---@return fun(value: string): string?, string?
local function one_of(module, field)
  return function(value)
    local choices = field and require(module)[field] or require(module)
    if choices[value] then
      return value
    end
    local hint = require("evhost.options").suggest(value, choices)
    return nil, ("cannot be '%s' (%s)"):format(value, hint)
  end
end

---@param path string
---@return string first which names the service
local function read_crontab(path)
  settings.crontabs = settings.crontabs or {}
  table.insert(settings.crontabs, path)
  return settings.crontabs[1]
end

---@param value string
---@return string? name
---@return string problem
local function read_host(value)
  local is_usable = value ~= "" and utf8.len(value) and not value:find "%c"
  return is_usable and value or nil, "must be a name in UTF-8, with no control characters"
end

---@class evhost.cli.Option
---@field setting? string its field in `settings`
---@field field? string its field in the request
---@field is_flag? boolean
---@field read? fun(value: string): any, string?

---@type table<string, evhost.cli.Option>
local OPTIONS = {
  ["-e"] = { setting = "code" },
  ["--crontab"] = { setting = "crontab", read = read_crontab },
  ["--dialect"] = { setting = "dialect", read = one_of("evhost.crontab.dialects") },
  ["--overlap"] = { setting = "overlap", read = one_of("evhost.crontab.choices", "overlap") },
  ["--catch-up"] = { setting = "catch_up", read = one_of("evhost.crontab.choices", "catch_up") },
  ["--grace"] = { setting = "grace", read = read_grace },
  ["--host"] = { setting = "host", read = read_host },
  ["--log"] = { setting = "log", read = read_log },
  ["--name"] = { setting = "name" },
  ["--state"] = { setting = "state" },
  ["--watch"] = { setting = "watch", is_flag = true },
  ["--workers"] = {
    setting = "workers",
    read = function(value)
      return whole_number(value, MOST_WORKERS)
    end,
  },
  ["-n"] = {
    field = "count",
    read = function(value)
      if value == "all" then
        return math.maxinteger
      end
      return whole_number(value, 1000000000)
    end,
  },
  ["--dashboard"] = { setting = "dashboard" },
  ["--listen"] = { setting = "dashboard" },
  ["--tls-certificate"] = { setting = "tls_certificate" },
  ["--tls-key"] = { setting = "tls_key" },
  ["--for"] = { field = "duration" },
  ["-f"] = { field = "follow", is_flag = true },
  ["--from"] = { field = "from" },
  ["--json"] = { field = "json", is_flag = true },
  ["--prometheus"] = { field = "prometheus", is_flag = true },
  ["--tz"] = { field = "tz" },
  ["--help"] = { field = "help", is_flag = true },
  ["-h"] = { field = "help", is_flag = true },
  ["--version"] = { field = "version", is_flag = true },
  ["-v"] = { field = "version", is_flag = true },
}

-- evhost.control checks the values of these.
for name in
  ("after at before id key lock priority reason since status text to unique-for"):gmatch "%S+"
do
  OPTIONS["--" .. name] = { field = name:gsub("%-", "_") }
end
for name in ("all dry-run failed follow force replace wait"):gmatch "%S+" do
  OPTIONS["--" .. name] = { field = name:gsub("%-", "_"), is_flag = true }
end

---@param command? string
---@return table<string, true>
function grammar.options_of(command)
  local names, own = {}, command and COMMANDS[command].options or HOST_OPTIONS
  for name in (SHARED_OPTIONS .. " " .. own):gmatch "%S+" do
    names[name] = true
  end
  return names
end

grammar.COMMANDS, grammar.OPTIONS, grammar.CRONTAB_OPTIONS = COMMANDS, OPTIONS, CRONTAB_OPTIONS

return grammar
