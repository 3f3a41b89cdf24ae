-- Checks options and arguments, so that a mistyped name or a surplus value is never ignored.
local options = {}

-- What other schedulers and libraries call our options, where the spelling gives no clue.
local SYNONYMS = {
  cmd = "command",
  data = "body",
  dir = "cwd",
  interval = "every",
  schedule = "cron",
  timezone = "tz",
  zone = "tz",
}

---Edits between two words, where swapping neighbours counts as one.
---@param a string
---@param b string
---@return integer
local function distance(a, b)
  local older, previous = {}, {}
  for j = 0, #b do
    previous[j] = j
  end
  for i = 1, #a do
    local row = { [0] = i }
    for j = 1, #b do
      local change = a:byte(i) == b:byte(j) and 0 or 1
      row[j] = math.min(previous[j] + 1, row[j - 1] + 1, previous[j - 1] + change)
      if i > 1 and j > 1 and a:byte(i) == b:byte(j - 1) and a:byte(i - 1) == b:byte(j) then
        row[j] = math.min(row[j], older[j - 2] + 1)
      end
    end
    older, previous = previous, row
  end
  return previous[#b]
end

---The end of a message about an unknown word: the nearest key of `known`, or all of them.
---@param word any
---@param known table<string, any>
---@return string
function options.suggest(word, known)
  local names = {}
  for name in pairs(known) do
    names[#names + 1] = name
  end
  table.sort(names)
  local typed = tostring(word):sub(1, 64):lower()
  local letters = #typed:match "^%-*(.*)"
  local best, least = nil, math.min(letters, math.max(2, letters // 2) + 1)
  if known[SYNONYMS[typed]] then
    best, least = SYNONYMS[typed], 1
  end
  for _, name in ipairs(names) do
    local edits = distance(typed, name:lower())
    if edits < least then
      best, least = name, edits
    end
  end
  if best then
    return ("did you mean '%s'?"):format(best)
  end
  return "expected one of: " .. table.concat(names, ", ")
end

---Says what is wrong with `given`, if anything.
---@param given any
---@param types table<string, string> each option's Lua types, as "string|number"
---@param has_list? boolean whether `given` also has a list part, which the caller checks
---@return string? problem
function options.problem(given, types, has_list)
  if type(given) ~= "table" then
    return "expected a table of options, got " .. type(given)
  end
  for name, value in pairs(given) do
    local wanted = types[name]
    if wanted then
      if not wanted:find(type(value), 1, true) then
        local choices = wanted:gsub("|", " or ")
        return ("option '%s' must be a %s, got %s"):format(name, choices, type(value))
      end
    elseif not (has_list and math.type(name) == "integer") then
      return ("unknown option '%s' (%s)"):format(name, options.suggest(name, types))
    end
  end
  return nil
end

---Raises at the line that called the caller, which is the public function `what`.
---@param what string
---@param given any
---@param types table<string, string>
---@param has_list? boolean
function options.check(what, given, types, has_list)
  local problem = options.problem(given, types, has_list)
  if problem then
    error(what .. ": " .. problem, 3)
  end
end

---@param what string
---@param ... any
local function refuse_extra(what, ...)
  for i = 1, select("#", ...) do
    if select(i, ...) ~= nil then
      error(what .. ": too many arguments (to limit a wait, use ev.timeout)", 4)
    end
  end
end

---Raises, as `check` does, if the public function `what` was given more than it takes.
---@param what string
---@param ... any what came after its last argument; nils pass
function options.check_extra(what, ...)
  if select("#", ...) > 0 then
    refuse_extra(what, ...)
  end
end

---The same for a method, which must also have been called with a colon.
---@param what string such as "job:cancel"
---@param self any
---@param metatable table that of the method's objects
---@param ... any what came after its last argument
function options.check_method(what, self, metatable, ...)
  if getmetatable(self) ~= metatable then
    error(("call it as %s(...), with a colon"):format(what), 3)
  elseif select("#", ...) > 0 then
    refuse_extra(what, ...)
  end
end

return options
