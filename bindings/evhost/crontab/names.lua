-- Names for entries that were given none. A name is the key of a job's history, so it depends on
-- what the entry says and not on where it stands. Changing these rules would orphan histories.
local names = {}

local MOST_WORDS, LONGEST = 3, 40

-- Commands that only prepare for the one that matters.
local PRELUDES = { cd = true, test = true, ["["] = true, ["."] = true, source = true }
PRELUDES.command, PRELUDES.sleep, PRELUDES.export = true, true, true

---The plain words of one command. Options and their values are left out: they may hold secrets.
---@param command string
---@return string[]
local function plain_words(command)
  local words, after_option = {}, false
  for word in command:match("^[^<>#]*"):gmatch "[^%s(){}]+" do
    if #words == MOST_WORDS or #words == 0 and PRELUDES[word] then
      break
    end
    local path = word:match "^['\"]?([A-Za-z0-9_./~$][A-Za-z0-9_./~$-]*)['\"]?$"
    if path and (not after_option or path:find "^/") then
      words[#words + 1] = path:reverse():match("^/*([A-Za-z0-9_.-]*)"):reverse():match "%w.*"
    end
    after_option = word:find "^%-" ~= nil
  end
  return words
end

---@param line string
---@return string
local function summary(line)
  for command in line:gmatch "[^;&|]+" do
    local words = plain_words(command)
    if words[1] then
      return table.concat(words, "-"):sub(1, LONGEST)
    end
  end
  return "job"
end

---Four hexadecimal digits, from FNV-1a.
---@param text string
---@return string
local function digest(text)
  local hash = 0x811c9dc5
  for i = 1, #text do
    hash = (hash ~ text:byte(i)) * 0x01000193 & 0xffffffff
  end
  return ("%04x"):format(hash >> 16 ~ hash & 0xffff)
end

---@param entry evhost.CrontabEntry
---@return string
local function action(entry)
  return table.concat(
    { entry.user or "", (entry.command:gsub("%s+", " ")), entry.stdin or "" },
    "\n"
  )
end

---@param entry evhost.CrontabEntry
---@return string
local function timing(entry)
  return entry.cron:lower() .. "\n" .. (entry.env.CRON_TZ or "")
end

---@param entry evhost.CrontabEntry
---@return string
local function everything(entry)
  local settings = {}
  for name, value in pairs(entry.env) do
    settings[#settings + 1] = digest(name .. "=" .. value)
  end
  table.sort(settings)
  return timing(entry) .. action(entry) .. table.concat(settings)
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

return names
