-- ev.follow: when to read, to wait, and to go on to the next file.
local ev = require "evhost"
local internal = require "evhost.internal"
local log = require "evhost.log"
local options = require "evhost.options"
local rotation = require "evhost.follow.rotation"
local tail = require "evhost.tail"

local OPTIONS = { from = "string", wait = "boolean", limit = "number" }
local DEFAULT_LIMIT = 16 << 20
local GATHER = 0.005 -- so that a busy log is read in batches
local POLL = 1 -- nothing tells of changes on a network file system, or of a mount
local OLD_POLL, OLD_PATIENCE = 0.1, 60 -- for files that have lost the name, but not their writers

---One open file.
---@class evhost.follow.Source
---@field reader evhost.tail.Reader
---@field take fun(): string|false|nil, string?
---@field id string
---@field is_skipping boolean? the rest of a line that was too long
---@field quiet_since number?

---@class evhost.follow.State
---@field path string
---@field limit number
---@field waits boolean
---@field rotation evhost.follow.Rotation
---@field current evhost.follow.Source?
---@field old evhost.follow.Source[]
---@field seen string? how the path looked at the last search for a next file
---@field bell evhost.Channel? closed to end a wait
---@field is_closed boolean?
local State = {}
State.__index = State

local function no_line() end

---@param reader evhost.tail.Reader?
function State:adopt(reader)
  self.current = reader
    and { reader = reader, take = reader:lines(self.limit), id = reader:status().id }
  self.seen = nil
end

---@param source evhost.follow.Source
function State:finish(source)
  local _, unfinished = source.reader:position()
  if unfinished > 0 then
    log.warn("a file ended in an unfinished line", { path = self.path, bytes = unfinished })
  end
  source.reader:close()
end

function State:refuse_long_line()
  local message = "follow %s: a line is over the limit of %.0f bytes (see option 'limit')"
  error(message:format(self.path, self.limit), 0)
end

---The next line that has been read.
---@param source evhost.follow.Source
---@return string? line
---@return string? cursor
function State:take(source)
  local line, cursor = source.take()
  if line ~= nil and source.is_skipping then
    source.is_skipping = false
    return self:take(source)
  elseif type(line) == "string" then
    return line, cursor
  elseif line == false then
    self:refuse_long_line()
  elseif select(2, source.reader:position()) > self.limit + #"\r" then
    source.reader:discard()
    if not source.is_skipping then
      source.is_skipping = true
      self:refuse_long_line()
    end
  end
  return nil
end

---@param source evhost.follow.Source
---@return "more"|"end"|"rewritten"
function State:fill(source)
  local outcome, reason = source.reader:fill()
  return outcome or error(("follow %s: %s"):format(self.path, reason), 0)
end

---@return boolean has_read
function State:fill_old()
  for i = #self.old, 1, -1 do
    local source = self.old[i]
    local outcome = self:fill(source)
    if outcome == "more" then
      source.quiet_since = ev.now()
      return true
    elseif outcome == "rewritten" or ev.now() - source.quiet_since > OLD_PATIENCE then
      self:finish(table.remove(self.old, i))
    end
  end
  return false
end

---What had not been read is in the copy, if one was made.
---@param source evhost.follow.Source
function State:recover(source)
  local copy = self.rotation:find(assert(rotation.parse(source.reader:cursor())))
  self:adopt(copy or self.rotation:next_rotated(source.reader) or rotation.open(self.path))
  if copy then
    self.current.is_skipping = source.is_skipping
    source.reader:close()
  else
    self:finish(source)
  end
end

---While this stays the same, the folder needs no new search. File times are coarse, so a recent one
---proves nothing.
---@param live evhost.tail.Status?
---@return string? look
local function look_of(live)
  local is_recent = live and math.abs(os.time() - live.modified // 1000000000) <= 1
  return not is_recent and (live and live.id .. " " .. live.modified or "none") or nil
end

---Nothing in a file that was empty shows that it has since been filled, copied and truncated.
---@param source evhost.follow.Source
---@return boolean has_moved
function State:go_to_missed_copy(source)
  local live = tail.status(self.path)
  local look = look_of(live)
  if not live or live.id ~= source.id or (look and look == self.seen) then
    return false
  end
  local copy = self.rotation:next_rotated(source.reader)
  self.seen = look
  if copy then
    source.reader:close()
    self:adopt(copy)
  end
  return self.current ~= source
end

---Goes on to the next file, if there is one with anything in it.
---@return boolean has_moved
function State:move_on()
  local source, live = self.current, tail.status(self.path)
  local look = look_of(live)
  if (source and live and live.id == source.id) or (look and look == self.seen) then
    return false
  end
  -- Opened first, or a rotation after the listing would hide a file.
  local reader = rotation.open(self.path)
  local rotated = self.rotation:next_rotated(source and source.reader)
  self.seen = look -- only now, so that a search that raised is made again
  if rotated or (reader and source and reader:status().size == 0) then
    local _ <close> = reader
    reader = rotated
  end
  if not reader then
    return false
  elseif source then
    source.quiet_since, self.old[#self.old + 1] = ev.now(), source
  end
  self:adopt(reader)
  return true
end

---@return boolean has_progressed
function State:advance()
  if self:fill_old() then
    return true
  end
  local source = self.current
  if not source then
    return self:move_on()
  end
  local offset, buffered = source.reader:position()
  local outcome = self:fill(source)
  if outcome == "rewritten" then
    self:recover(source)
  elseif offset + buffered == 0 and self:go_to_missed_copy(source) then
    return true
  end
  return outcome ~= "end" or self:move_on()
end

---The path is watched only during a wait, so a follower that is dropped holds nothing up.
function State:wait()
  local bell = self.bell or ev.channel()
  self.bell = bell
  local watcher <close> = internal.watch_path_at_once(self.path, function()
    self:ring()
  end)
  if watcher then
    internal.hide(watcher)
  end
  if self:advance() then
    return
  end
  local live = tail.status(self.path)
  local has_old = self.old[1] or (self.current and not (live and live.id == self.current.id))
  local patience = (has_old or not watcher) and OLD_POLL
    or (internal.is_virtual() or tail.is_local(self.path)) and math.huge
    or POLL
  ev.timeout(patience, bell.recv, bell)
end

function State:ring()
  if self.bell then
    self.bell:close()
    self.bell = nil
  end
end

---A late line of an old file gets the current file's cursor, so that cursors never go back.
---@return string? line
---@return string? cursor
function State:take_any()
  for _, source in ipairs(self.old) do
    local line = self:take(source)
    if line then
      return line, (self.current or source).reader:cursor()
    end
  end
  if self.current then
    return self:take(self.current)
  end
end

---@return string? line
---@return string? cursor
function State:next_line()
  local line, cursor = self:take_any()
  local pause = 0
  while not line do
    ev.sleep(pause)
    if self.is_closed then
      return nil
    elseif self:advance() then
      pause = 0
    elseif not self.waits then
      return self:take_any()
    elseif pause == 0 then
      pause = GATHER
    else
      self:wait()
      pause = 0
    end
    line, cursor = self:take_any()
  end
  return line, cursor
end

function State:close()
  self.old[#self.old + 1] = self.current
  for _, source in ipairs(self.old) do
    source.reader:close()
  end
  self.is_closed, self.current, self.old = true, nil, {}
  self:ring()
end

---Moves to the start of the last line that is unfinished, or else to the end.
function State:skip_to_end()
  local source = assert(self.current)
  local size, span = source.reader:status().size, 4096
  local take = source.reader:lines(-1)
  repeat
    local from, has_line = math.max(size - span, 0), false
    source.reader:seek(from)
    repeat
      local offset, buffered = source.reader:position()
      local has_read = offset + buffered < size and self:fill(source) == "more"
      while take() == false do
        has_line = true
      end
    until not has_read
    span = span * 16
  until has_line or from == 0 or size - from > self.limit
end

---@param state evhost.follow.State
---@return evhost.Follower
local function new_follower(state)
  local take = no_line
  local function close()
    state:close()
  end
  local function close_method(_, ...)
    options.check_extra("follower:close", ...)
    close()
  end
  local function next_line()
    local line, cursor = take()
    if line then
      return line, cursor
    end
    take = no_line
    if line == false then
      state:refuse_long_line()
    end
    internal.check_mode "reading from ev.follow"
    line, cursor = state:next_line()
    take = state.current and not state.current.is_skipping and state.current.take or no_line
    return line, cursor
  end
  return setmetatable(
    { close = close_method },
    { __call = next_line, __close = close, __name = "follower" }
  )
end

---@param path string
---@param given? evhost.FollowOptions
---@return evhost.Follower
local function follow(path, given, ...)
  options.check_extra("ev.follow", ...)
  if type(path) ~= "string" or path == "" or path:find("\0", 1, true) then
    error("follow: path must be a file's name, got " .. type(path), 2)
  end
  given = given == nil and {} or given --[[@as evhost.FollowOptions]]
  options.check("follow", given, OPTIONS)
  local from, limit =
    (given.from or "start"):match "^%s*(.-)%s*$":lower(), given.limit or DEFAULT_LIMIT
  local place = rotation.parse(from)
  if not place and from ~= "start" and from ~= "end" then
    error('follow: option \'from\' must be a cursor, "start" or "end"', 2)
  elseif limit < 1 or limit ~= limit then
    error("follow: option 'limit' must be 1 or more", 2)
  end
  local files = rotation.new(path)
  local state =
    { path = path, limit = limit, waits = given.wait ~= false, rotation = files, old = {} }
  setmetatable(state, State)
  if place then
    state:adopt(files:resume(place))
  else
    state:adopt(files:begin())
  end
  if from == "end" and state.current then
    state:skip_to_end()
  end
  return new_follower(state)
end

return { follow = follow }
