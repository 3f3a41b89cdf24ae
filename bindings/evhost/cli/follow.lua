-- Prints the output of runs as it is stored.
local duration = require "evhost.duration"
local output = require "evhost.cli.output"
local state = require "evhost.cli.state"

local follow = {}

local POLL = 0.1
local PRUNED = { text = "", attempt = 1, attempt_ended = true, ended = true }

---Where a reader is in an attempt's output.
---@class evhost.cli.Tail
---@field id integer
---@field attempt? integer by default the latest
---@field position? integer
---@field partial? string a line whose end has not come yet

---@param prefix string
---@param text? string
function follow.print_lines(prefix, text)
  for line in (text or ""):gsub("[^\n]$", "%0\n"):gmatch "([^\n]*)\n" do
    output.line(prefix .. output.safe((line:gsub("\r$", ""))))
  end
end

---Hands on the whole lines that are new, and at the attempt's end the rest.
---@param tail evhost.cli.Tail
---@param on_text fun(text: string, attempt: integer)
---@return table last the last answer of the query `output`
function follow.read(tail, on_text)
  local found
  repeat
    local wanted = { id = tail.id, attempt = tail.attempt, position = tail.position }
    found = state.ask("output", wanted, PRUNED)
    local text = (tail.partial or "") .. found.text
    local ends = found.attempt_ended and #text or (text:match "^.*()\n" or 0)
    tail.attempt, tail.position, tail.partial = found.attempt, found.position, text:sub(ends + 1)
    if ends > 0 then
      on_text(text:sub(1, ends), found.attempt)
    end
  until not found.more
  return found
end

function follow.pause()
  output.flush()
  duration.sleep(POLL)
end

---Reads a run's attempts in turn, from the one that `tail` is in.
---@param tail evhost.cli.Tail
---@param waits boolean whether to go on until the run has ended
---@param on_text fun(text: string, attempt: integer)
function follow.run(tail, waits, on_text)
  while true do
    local found = follow.read(tail, on_text)
    if found.next_attempt then
      tail.attempt, tail.position = found.next_attempt, 0
    elseif waits and not found.ended then
      follow.pause()
    else
      return tail.partial ~= "" and on_text(tail.partial, tail.attempt)
    end
  end
end

return follow
