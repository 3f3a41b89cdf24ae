-- Reads one output pipe of a child: into a capture, or line by line into a function.
local ev = require "evhost"
local internal = require "evhost.internal"

local find, sub = string.find, string.sub

local LONGEST_LINE <const> = 64 << 10
local TAIL_SIZE = 2 << 10
local LARGEST_PIPE = 1 << 20

---@class evhost.Capture
---@field [integer] string
---@field room number how many more bytes it may take; below 0 once it is over its limit

---@class evhost.Output
---@field stream evhost.Stream
---@field sink evhost.Capture|fun(line: string)
---@field tail string the last bytes that were read
---@field unsent string what was read, from `at` on, and is not yet passed to the function
---@field at integer
---@field progress? boolean
---@field line_state? "empty"|"text"|"ended" "ended" is after the CR that ended a line
---@field task? evhost.Task
---@field is_idle? boolean
---@field must_stop? boolean
---@field has_ended? boolean
local Output = { NAMES = { "stdout", "stderr" } }
Output.__index = Output

---@param stream evhost.Stream
---@param sink evhost.Capture|fun(line: string)
---@param progress? boolean a CR also ends a line
---@return evhost.Output
function Output.new(stream, sink, progress)
  local self = { stream = stream, sink = sink, progress = progress, tail = "", unsent = "", at = 1 }
  return setmetatable(self, Output)
end

---A line is passed on at its CR, so the LF of a CRLF may come in a later chunk. A CR with no text
---before it only returns to the start of the line, as progress bars do before they draw.
---@param chunk string
---@return string
function Output:with_newlines(chunk)
  local state = self.line_state or "empty"
  chunk = chunk:gsub("([^\r\n]*)([\r\n]?)", function(text, ending)
    state = text ~= "" and "text" or state
    local ends_line = ending == "\r" and state == "text" or ending == "\n" and state ~= "ended"
    state = ending == "\n" and "empty" or ends_line and "ended" or state
    return ends_line and text .. "\n" or text
  end)
  self.line_state = state
  return chunk
end

---Where to cut an overlong line so that a UTF-8 character stays whole.
---@param text string
---@param last integer
---@return integer
local function cut_near(text, last)
  for cut = last, last - 3, -1 do
    if text:byte(cut + 1) & 0xC0 ~= 0x80 then
      return cut
    end
  end
  return last
end

---Its place is saved before each call, as the function may be cancelled while it waits.
---@param chunk string
function Output:pass_lines(chunk)
  local text, at, sink = self.unsent:sub(self.at) .. chunk, 1, self.sink
  self.unsent, self.at = text, at
  while true do
    local newline = find(text, "\n", at, true)
    local last = (newline or #text + 1) - 1
    if last - at >= LONGEST_LINE then
      last = cut_near(text, at + LONGEST_LINE - 1)
      self.at = last + 1
    elseif newline then
      self.at = newline + 1
    else
      return
    end
    sink(sub(text, at, last))
    at = self.at
  end
end

---@param chunk string?
function Output:take(chunk)
  local sink = self.sink
  if not chunk then
    self.has_ended = true
    self.stream:close()
    return
  end
  self.tail = (#chunk < TAIL_SIZE and self.tail .. chunk or chunk):sub(-TAIL_SIZE)
  if type(sink) == "function" then
    return self:pass_lines(self.progress and self:with_newlines(chunk) or chunk)
  end
  sink[#sink + 1], sink.room = chunk, sink.room - #chunk
end

---Reads until the end, or until it is told to stop.
---@return boolean is_within_limit
function Output:pump()
  while not self.has_ended and not self.must_stop do
    self.is_idle = true
    ev.wait(self.stream, "r")
    self.is_idle = false
    if not self.must_stop then
      self:take(self.stream:recv())
    end
    if type(self.sink) == "table" and self.sink.room < 0 then
      return false
    end
  end
  return true
end

---@param count integer
---@return string
function Output:last_lines(count)
  local lines = {}
  for line in internal.mask(self.tail):gsub("^[\x80-\xBF]+", ""):gmatch "[^\r\n]+" do
    lines[#lines + 1] = line
  end
  return table.concat(lines, "\n", math.max(1, #lines - count + 1))
end

---Passes on a last line that has no newline.
function Output:flush()
  if self.at <= #self.unsent then
    self:pass_lines(self.unsent:sub(-1) == "\n" and "" or "\n")
  end
end

---Ends the task that pumps, but never in the middle of a call to the function.
function Output:stop()
  self.must_stop = true
  if self.is_idle then
    self.task:cancel()
  end
  self.task:join()
end

---Takes what is in the pipe now, and waits for no more. It works in a cancelled task.
function Output:drain()
  local left = LARGEST_PIPE
  while not self.has_ended and left > 0 and ev.shield(ev.wait, self.stream, "r", 0) do
    local chunk = ev.shield(self.stream.recv, self.stream)
    left = left - #(chunk or "")
    self:take(chunk)
  end
  self:flush()
end

---What the command left running still holds the pipe, and would die of SIGPIPE without a reader.
---That may be long after this process has ended, so the reader is an orphan, which ends with it.
function Output:abandon()
  if self.has_ended then
    return
  end
  self.has_ended = true
  local shell = internal.detached(internal.start_process, {
    argv = { "/bin/sh", "-c", "exec 3<&0; cat <&3 &" },
    cwd = "/",
    clear_env = true,
    stdin = self.stream,
    stdout = false,
    stderr = false,
  })
  if shell then
    ev.shield(shell.wait, internal.hide(shell))
  end
end

return Output
