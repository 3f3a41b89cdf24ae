-- Names for entries that were given none. A name is the key of a job's history, so it depends on
-- what the entry says and not on where it stands. Changing these rules would orphan histories.
local memo = require "evhost.crontab.memo"

local names = {}

local MOST_WORDS, LONGEST = 3, 40

-- Commands that only prepare for the one that matters.
local PRELUDES = { cd = true, test = true, ["["] = true, ["."] = true, source = true }
PRELUDES.command, PRELUDES.sleep, PRELUDES.export = true, true, true

-- Commands that only run the one that matters.
local WRAPPERS = {}
for name in ("bash chronic env exec flock ionice nice nohup sh sudo timeout"):gmatch "%S+" do
  WRAPPERS[name] = true
end

local DASH, SLASH = ("-/"):byte(1, 2)

---A priority, a time limit or a lock file.
---@param word string
---@return boolean
local function is_wrappers_own(word)
  return (word:find "^[%d.]+[smhd]?$" or word:find "%.lo?ck" or word:find "%.pid$") ~= nil
end

---The plain words of one command. Options and their values are left out: they may hold secrets.
---@param command string
---@return string? words joined by dashes
local function plain_words(command)
  local words, count, after_option, wrapper = nil, 0, false, nil
  for word in command:match("^[^<>#]*"):gmatch "[^%s(){}]+" do
    if count == MOST_WORDS or count == 0 and PRELUDES[word:match "^['\"]?(.*)"] then
      break
    end
    local path = word:match "^['\"]?([a-z/0-9_.A-Z~$][a-z/0-9_.A-Z~$-]*)['\"]?$"
    local plain = path
      and (not after_option or path:byte() == SLASH or wrapper and wrapper ~= "sudo")
      and path:reverse():match("^/*([a-z0-9_.A-Z-]*)"):reverse():match "%w.*"
    if plain and count == 0 and WRAPPERS[plain] then
      wrapper = plain
    elseif plain and not (wrapper and is_wrappers_own(plain)) then
      words, count, wrapper = words and words .. "-" .. plain or plain, count + 1, nil
    end
    after_option = word:byte() == DASH
  end
  return words
end

---@param line string
---@return string
local function summary(line)
  for command in line:gmatch "[^;&|]+" do
    local words = plain_words(command)
    if words then
      return words:sub(1, LONGEST)
    end
  end
  return "job"
end

---Four hexadecimal digits, from FNV-1a.
---@param text string
---@return string
local function digest(text)
  local hash, byte, PRIME = 0x811c9dc5, string.byte, 0x01000193
  for i = 1, #text - 7, 8 do
    local a, b, c, d, e, f, g, h = byte(text, i, i + 7)
    hash = ((((hash ~ a) * PRIME ~ b) * PRIME ~ c) * PRIME ~ d) * PRIME
    hash = ((((hash ~ e) * PRIME ~ f) * PRIME ~ g) * PRIME ~ h) * PRIME
  end
  for i = #text - #text % 8 + 1, #text do
    hash = (hash ~ byte(text, i)) * PRIME
  end
  return ("%04x"):format((hash >> 16 ~ hash) & 0xffff)
end

---@param entry evhost.CrontabEntry
---@return string
local function action(entry)
  local command = entry.command
  if command:find("  ", 1, true) or not command:find "^[ -\255]*$" then
    command = command:gsub("%s+", " ")
  end
  return (entry.user or "") .. "\n" .. command .. "\n" .. (entry.stdin or "")
end

---@param entry evhost.CrontabEntry
---@return string
local function timing(entry)
  return entry.times:lower() .. "\n" .. (entry.env.CRON_TZ or "")
end

---@param env table<string, string>
---@return string
local function digest_variables(env)
  local settings = {}
  for name, value in pairs(env) do
    settings[#settings + 1] = name .. "=" .. value
  end
  table.sort(settings)
  return digest(table.concat(settings, "\n"))
end

---@param entries evhost.CrontabEntry[]
---@return table<string, integer>
local function count_uses(entries)
  local uses = {}
  for _, entry in ipairs(entries) do
    uses[entry.name] = (uses[entry.name] or 0) + 1
  end
  return uses
end

---Gives each entry that has no name one that no other has.
---@param entries evhost.CrontabEntry[]
function names.assign(entries)
  local unnamed = {}
  for _, entry in ipairs(entries) do
    if not entry.name then
      entry.name = summary(entry.command) .. "-" .. digest(action(entry))
      unnamed[#unnamed + 1] = entry
    end
  end
  local variables = memo(digest_variables)
  local function everything(entry)
    return timing(entry) .. action(entry) .. variables[entry.env]
  end
  for _, detail in ipairs { timing, everything } do
    local uses = count_uses(entries)
    for _, entry in ipairs(unnamed) do
      if uses[entry.name] > 1 then
        entry.name = entry.name .. "-" .. digest(detail(entry))
      end
    end
  end
  -- What still shares a name is the same line twice, and then their order cannot matter.
  local uses, copies = count_uses(entries), {}
  for _, entry in ipairs(unnamed) do
    local shared = entry.name
    if uses[shared] > 1 then
      repeat
        copies[shared] = (copies[shared] or 0) + 1
        entry.name = shared .. "-" .. copies[shared]
      until not uses[entry.name]
      uses[entry.name] = 1
    end
  end
end

---A name for an entry whose own is taken by one in another file.
---@param name string
---@param path string
---@param taken table<string, any>
---@return string
function names.in_file(name, path, taken)
  repeat
    name = name .. "-" .. digest(path:match "[^/]*$")
  until not taken[name]
  return name
end

return names
