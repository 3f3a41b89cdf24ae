-- An attempt's output, stored in pieces by position. Where pieces are missing, a marker is read.
local queries = require "evhost.storage.queries"

local output = {}

---Of a longer output, half as much is kept of each end.
output.MOST = 8 << 20

local HALF, PIECE = output.MOST // 2, 16384

---What an attempt has written since the last time.
---@class evhost.storage.NewOutput
---@field position integer where `head` begins
---@field head string
---@field tail? string the end, if something between the two is left out
---@field size integer of all that the attempt has written

---Deletes the pieces that lie wholly between two positions.
---@param batch evhost.scheduler.Batch
---@param run integer
---@param attempt integer
---@param position integer
---@param upto integer
function output.cut(batch, run, attempt, position, upto)
  local stretch = { run = run, attempt = attempt, position = position, upto = upto }
  batch:flush()
  batch:write(queries.cut_output, stretch)
end

---@param batch evhost.scheduler.Batch
---@param run evhost.storage.Run
---@param position integer
---@param text string
local function add_pieces(batch, run, position, text)
  for at = 1, #text, PIECE do
    local content = text:sub(at, at + PIECE - 1)
    local piece = { run = run.id, attempt = run.attempt, position = position + at - 1 }
    piece.size, piece.content = #content, content
    batch:write(queries.add_output, piece)
  end
end

---@param batch evhost.scheduler.Batch
---@param run evhost.storage.Run
---@param new evhost.storage.NewOutput
function output.append(batch, run, new)
  add_pieces(batch, run, new.position, new.head)
  if new.tail then
    add_pieces(batch, run, new.size - #new.tail, new.tail)
  end
  if new.size > output.MOST then
    output.cut(batch, run.id, run.attempt, HALF, new.size - HALF)
  end
  run.output_size = new.size
  batch:save_run(run)
end

---@param parts string[]
---@param missing integer
---@param content string what follows
---@return string content from the start of a character
local function mark(parts, missing, content)
  local last = parts[#parts]
  if last then
    parts[#parts] = last:gsub("[\xc2-\xf4][\x80-\xbf]*$", ""):gsub("[^\n]$", "%0\n")
  end
  parts[#parts + 1] = ("[... %d bytes left out ...]\n"):format(missing)
  return (content:gsub("^[\x80-\xbf]+", ""))
end

---Joins an attempt's pieces.
---@param pieces { position: integer, content: string }[] in order
---@param from integer the position that the text is to begin at
---@return string text
---@return integer upto the position after it
function output.join(pieces, from)
  local parts, at = {}, from
  for _, piece in ipairs(pieces) do
    local content, ends = piece.content, piece.position + #piece.content
    if ends > at then
      local missing = piece.position - at
      content = missing > 0 and mark(parts, missing, content) or content:sub(1 - missing)
      parts[#parts + 1], at = content, ends
    end
  end
  return table.concat(parts), at
end

---Gives each record its `output`.
---@param db evhost.storage.Database
---@param records evhost.storage.Record[] that have some
function output.read(db, records)
  local of_attempt = {}
  for _, piece in ipairs(db:fetch(queries.output, records)) do
    local name = piece.run .. " " .. piece.attempt
    local pieces = of_attempt[name] or {}
    of_attempt[name], pieces[#pieces + 1] = pieces, piece
  end
  for _, record in ipairs(records) do
    record.output = output.join(of_attempt[record.run .. " " .. record.attempt] or {}, 0)
  end
end

return output
