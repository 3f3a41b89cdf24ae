-- evhost --complete WORD...: what the last word could become, for the scripts in completions/.
-- It prints one choice a line, or nothing where the shell should offer files.
local grammar = require "evhost.cli.grammar"
local output = require "evhost.cli.output"
local source = require "evhost.cli.source"

local NAMES = "SELECT name FROM evhost_jobs WHERE namespace = $namespace AND done IS NULL"

local VALUES = {
  ["--log"] = { text = true, json = true },
  ["--dialect"] = require "evhost.crontab.dialects",
  ["--overlap"] = require("evhost.crontab.choices").overlap,
  ["--catch-up"] = require("evhost.crontab.choices").catch_up,
  ["--status"] = require("evhost.storage.search").STATUSES,
}

---From the state, as completing must never execute a script.
---@param script? string
---@param given table<string, string>
---@return table<string, true>
local function job_names(script, given)
  local choice =
    { script = script or given["--name"], state = given["--state"], name = given["--name"] }
  local location, names = require("evhost.storage.registry").for_command(choice), {}
  local opened <close> = location and require("evhost.storage").open(location) or nil
  for _, job in ipairs(opened and opened:try(opened.db.fetch, NAMES) or {}) do
    names[job.name] = true
  end
  return names
end

---@param words string[] those before the last
---@param last string
---@return table<string, any>
local function choices_for(words, last)
  local operands, given, open = {}, {}, nil
  for _, word in ipairs(words) do
    local option, name, value = grammar.OPTIONS[word], word:match "^(%-%-[^=]+)=(.*)"
    if open and word ~= "=" then -- bash makes a word of it
      given[open], open = word, nil
    elseif option then
      open = not option.is_flag and word or nil
    elseif name then
      given[name] = value
    elseif not open then
      operands[#operands + 1] = word
    end
  end
  local name = operands[1]
  local command, script = grammar.COMMANDS[name], given["--crontab"] or operands[2]
  if open then
    return VALUES[open] or {}
  elseif last:find "^%-" then
    return (command or not name) and grammar.options_of(name) or {}
  elseif not name or name == "help" then
    return grammar.COMMANDS
  elseif not (command and (command.job or name == "rename")) then
    return {}
  end
  local has_script = not given["--crontab"] and script and source.is_script(script)
  local is_next = #operands == (has_script and 2 or 1) and (script or given["--name"])
  return is_next and job_names(script, given) or {}
end

---@param words string[] after the program's name, up to the one that is being typed
return function(words)
  output.begin()
  local last, found = table.remove(words) or "", {}
  for choice in pairs(choices_for(words, last)) do
    found[#found + 1] = choice:sub(1, #last) == last and output.safe(choice) or nil
  end
  table.sort(found)
  for _, choice in ipairs(found) do
    output.line(choice)
  end
  output.finish()
end
