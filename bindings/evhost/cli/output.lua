-- The standard output of a command. Text from a script or the state must pass through `safe`,
-- `table` or `json`, after which it can neither drive a terminal nor start a line.
local exit = require "evhost.cli.exit"
local internal = require "evhost.internal"
local log = require "evhost.log"
local terminal = require "evhost.terminal"

local output = {}

local EPIPE = 32
local WIDEST_COLUMN, MEASURED_ROWS = 48, 5000
local COLOURS = { bold = 1, dim = 2, red = 31, green = 32, yellow = 33, cyan = 36 }

local has_colour = terminal.is_output()
  and (os.getenv "NO_COLOR" or "") == ""
  and os.getenv "TERM" ~= "dumb"

---What the command exits with, also when its reader leaves early.
output.exit_code = 0

---From here on the process is a plain command: it has no loop to run, and nothing to shut down.
function output.begin()
  internal.disable_run()
  terminal.die_on_interrupt()
end

---@param written any
---@param problem? string
---@param code? integer
local function check(written, problem, code)
  if code == EPIPE then
    os.exit(output.exit_code, true)
  elseif not written then
    exit.failure("cannot write to standard output: " .. problem)
  end
end

---@param text string
function output.line(text)
  check(io.stdout:write(text, "\n"))
end

function output.flush()
  check(io.stdout:flush())
end

---@param note? string for standard error, after all the output
---@param is_tidy? boolean whether nothing is left to close, so that memory need not be freed
---@return any never
function output.finish(note, is_tidy)
  output.flush()
  if note then
    exit.complain(note)
  end
  return os.exit(output.exit_code, not is_tidy)
end

output.safe = log.escape

---@param text string
---@param colour? string
---@return string
function output.paint(text, colour)
  return has_colour and colour and ("\27[%dm%s\27[0m"):format(COLOURS[colour], text) or text
end

output.plural = require("evhost.storage.words").plural

---@param character string
---@return string?
local function escape_in_json(character)
  return log.escape(character) ~= character and ("\\u%04x"):format(utf8.codepoint(character)) or nil
end

local JSON_OPTIONS = { invalid_utf8 = "replace" }

---@param object table
function output.json(object)
  local text = require("evhost.json").encode(object, JSON_OPTIONS)
  -- JSON itself lets through the controls beyond ASCII, and those that reorder text.
  if log.escape(text) ~= text then
    text = text:gsub("[\x7f\xc2\xe2][\x80-\xbf]*", escape_in_json)
  end
  output.line(text)
end

---@class evhost.cli.Column
---@field title string
---@field paint? fun(cell: string): string

---@param widths integer[]
---@param row string[] made safe in place
local function measure(widths, row)
  for i = 1, #row do
    local cell = log.escape(row[i])
    local width = utf8.len(cell) --[[@as integer]]
    row[i], widths[i] = cell, width > widths[i] and width <= WIDEST_COLUMN and width or widths[i]
  end
end

local GAPS = setmetatable({}, {
  __index = function(_, width)
    return width < 0 and "  " or nil
  end,
})
for width = 0, WIDEST_COLUMN do
  GAPS[width] = (" "):rep(width + 2)
end

local parts = {} -- reused for each row

---@param columns evhost.cli.Column[]
---@param widths integer[]
---@param row string[]
---@return string
local function lay_out(columns, widths, row)
  local count = #row
  for i = 1, count do
    local cell, paint = row[i], has_colour and columns[i] and columns[i].paint
    parts[2 * i - 1] = paint and paint(cell) or cell
    parts[2 * i] = GAPS[widths[i] - utf8.len(cell)]
  end
  return table.concat(parts, "", 1, 2 * count - 1)
end

---Prints aligned columns. A row may leave out its last cells.
---@param columns evhost.cli.Column[]
---@param rows string[][]
---@return integer[] widths
function output.table(columns, rows)
  local titles, widths = {}, {}
  for i, column in ipairs(columns) do
    titles[i], widths[i] = column.title, #column.title
  end
  for _, row in ipairs(rows) do
    measure(widths, row)
  end
  output.line(output.paint(lay_out({}, widths, titles), "bold"))
  for _, row in ipairs(rows) do
    output.line(lay_out(columns, widths, row))
  end
  return widths
end

---A table of any length, or nothing if it has no rows. The first rows set the widths, which later
---ones can only add to.
---@param columns evhost.cli.Column[]
---@param next_row fun(): string[]?
function output.stream_table(columns, next_row)
  local rows = {}
  for i = 1, MEASURED_ROWS do
    rows[i] = next_row()
    if not rows[i] then
      break
    end
  end
  if rows[1] then
    local widths = output.table(columns, rows)
    for row in next_row do
      measure(widths, row)
      output.line(lay_out(columns, widths, row))
    end
  end
end

return output
