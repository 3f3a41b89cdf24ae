-- How the crons differ, outside their time fields. Those are in times.lua.

---@alias evhost.CrontabDialect "user"|"system"|"busybox"|"supercronic"

---@class evhost.CrontabRules
---@field is_vixie? boolean it has `%`, flags such as `-n`, `~` ranges and RANDOM_DELAY
---@field has_user_column? boolean
---@field sends_mail? boolean
---@field starts_at_home? boolean
---@field shares_variables? boolean the last value of each applies to every line
---@field only_variables? table<string, true> the others are ignored
---@field joins_lines? boolean after a backslash
---@field has_trailing_comments? boolean

---@type table<string, evhost.CrontabRules>
return {
  user = { is_vixie = true, sends_mail = true, starts_at_home = true },
  system = { is_vixie = true, sends_mail = true, starts_at_home = true, has_user_column = true },
  busybox = {
    sends_mail = true,
    starts_at_home = true,
    only_variables = { MAILTO = true, PATH = true, SHELL = true },
    joins_lines = true,
    has_trailing_comments = true,
  },
  supercronic = { shares_variables = true },
}
