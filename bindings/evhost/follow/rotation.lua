-- Which file of a rotated log to read next, and from where.
local log = require "evhost.log"
local tail = require "evhost.tail"

-- With this much content the same, a file with another inode is taken for the same file, restored.
local CONVINCING_SIZE = 1024
local MOST_LOOKS = 100

---@class evhost.follow.File: evhost.tail.Status
---@field path string
---@field suffix string? the number or date in a rotated file's name

---@class evhost.follow.Place
---@field inode integer
---@field modified integer
---@field offset integer
---@field content string the cursor's fingerprints, with the offset

---@class evhost.follow.Rotation
---@field path string
---@field done table<string, boolean> rotated files, by id, with nothing to read in them
---@field since integer rotated files last written before this are old
local Rotation = {}
Rotation.__index = Rotation

local rotation = {}

---@param cursor string
---@return evhost.follow.Place?
function rotation.parse(cursor)
  local inode, modified, content, offset = cursor:match "^(%x+)%-(%x+)%-(%x+%-(%x+)%-%x+)$"
  return inode
    and {
      inode = tonumber(inode, 16),
      modified = tonumber(modified, 16),
      offset = tonumber(offset, 16),
      content = content,
    }
end

---Of app.log: app.log.1, app.log-20270104 or app-2027-01-04.log, but not app-2.log.
---@param name string
---@param base string
---@return string?
local function rotated_suffix(name, base)
  local suffix = name:sub(1, #base) == base and name:match("^[._-](%d[%d._:T-]*)$", #base + 1)
  local stem, extension = base:match "^(.+)(%.[^.]+)$"
  if not suffix and stem and name:sub(1, #stem) == stem and name:sub(-#extension) == extension then
    suffix = name:sub(#stem + 1, -#extension - 1):match "^[._-](20%d%d%-?[01]%d%-?%d%d[%d._:T-]*)$"
  end
  return suffix or nil
end

---File times are coarse. At a tie, dates count up and plain numbers down.
---@param a evhost.follow.File
---@param b evhost.follow.File
---@return boolean
local function is_older(a, b)
  if a.born ~= b.born then
    return a.born < b.born
  elseif a.modified ~= b.modified then
    return a.modified < b.modified
  end
  local function rank(file)
    local suffix = file.suffix or ""
    return suffix:find "^%d%d?%d?$" and ("%03d"):format(999 - tonumber(suffix)) or suffix
  end
  return rank(a) < rank(b)
end

---A folder that is missing or closed to us has none. To say so when fds are short would skip files.
---@param folder string
---@param prefix string
---@return string[]
local function names_in(folder, prefix)
  local names, reason, code = tail.list(folder, prefix)
  if code == "EMFILE" or code == "ENFILE" or code == "ENOMEM" then
    error(("follow: cannot list %s: %s"):format(folder, reason), 0)
  end
  return names or {}
end

---@param path string
---@return string folder empty, or with its slash
---@return string name
local function split(path)
  local name = path:match "[^/]*$"
  return path:sub(1, -#name - 1), name
end

---@param path string
---@return string? target nil if the last part of the path is no link
local function link_target(path)
  local folder, name = split(path)
  local target = tail.resolve(path)
  return target ~= ("%s/%s"):format(tail.resolve(folder .. "."), name) and target or nil
end

---The rotated files, oldest first, beside the path and beside what it links to.
---@param inode? integer also wanted, under any name
---@return evhost.follow.File[] files
---@return string names the same for two scans that found the same
function Rotation:scan(inode)
  local live = tail.status(self.path)
  local files, names = {}, { live and live.id or "" }
  local seen = { [live and live.id or ""] = true }
  inode = not (live and live.inode == inode) and inode or nil
  for _, path in ipairs { self.path, link_target(self.path) } do
    local folder, base = split(path)
    local prefix = inode and "" or base:match "^(.+)%.[^.]+$" or base
    for _, name in ipairs(names_in(folder .. ".", prefix)) do
      local suffix = rotated_suffix(name, base)
      local file = (suffix or inode) and tail.status(folder .. name) --[[@as evhost.follow.File?]]
      if file and not seen[file.id] and (suffix or file.inode == inode) then
        file.path, file.suffix, seen[file.id] = folder .. name, suffix, true
        files[#files + 1] = file
      end
      names[#names + 1] = (suffix or file and file.path) and name .. "/" .. (file and file.id or "")
        or nil
    end
  end
  table.sort(files, is_older)
  return files, table.concat(names, "/")
end

---A scan can miss a file that is being renamed, so it is repeated until two agree.
---@param inode? integer
---@return evhost.follow.File[] files
---@return string names
function Rotation:list(inode)
  local files, names = self:scan(inode)
  for _ = 1, MOST_LOOKS do
    local previous = names
    files, names = self:scan(inode)
    if names == previous then
      break
    end
  end
  return files, names
end

---@param path string
---@return evhost.tail.Reader? reader nil if there is no such file
function rotation.open(path)
  local reader, reason, code = nil, select(2, tail.status(path))
  if not reason then
    reader, reason, code = tail.open(path)
  end
  if not reader and code ~= "ENOENT" then
    error(("follow %s: %s"):format(path, reason), 0)
  end
  return reader
end

---@param path string
---@param place evhost.follow.Place
---@param needs_inode boolean
---@return evhost.tail.Reader? reader at the place, if the file has it
local function open_at(path, place, needs_inode)
  local reader = rotation.open(path)
  if not reader then
    return nil
  elseif reader:seek(place.offset) then
    local found = assert(rotation.parse(reader:cursor()))
    if found.content == place.content and (found.inode == place.inode or not needs_inode) then
      return reader
    end
  end
  reader:close()
  return nil
end

---@param place evhost.follow.Place
---@param files evhost.follow.File[]
---@return evhost.tail.Reader? reader
---@return integer index of its file, where the live one comes last
function Rotation:search(place, files)
  local reader = open_at(self.path, place, true)
  if reader then
    return reader, #files + 1
  end
  for _, needs_inode in ipairs { true, place.offset == 0 } do
    for i = #files, 1, -1 do
      local file = files[i]
      if file.inode == place.inode or not needs_inode and file.modified >= place.modified then
        reader = open_at(file.path, place, needs_inode)
      end
      if reader then
        return reader, i
      end
    end
  end
  return place.offset >= CONVINCING_SIZE and open_at(self.path, place, false) or nil, #files + 1
end

---Finds the place in the live file, in the same file renamed, or in a copy of it.
---@param place evhost.follow.Place
---@return evhost.tail.Reader? reader
function Rotation:find(place)
  local files, reader, index, previous
  for _ = 1, MOST_LOOKS do
    local names
    files, names = self:list(place.inode)
    if names == previous then -- so the last search was not misled by a rotation
      break
    end
    previous, reader, index = names, self:search(place, files)
    if reader then
      break
    end
  end
  self.since = place.modified
  for i, file in ipairs(files) do
    if reader and i <= index or not reader and file.modified <= place.modified then
      self.done[file.id] = true
    end
  end
  return reader
end

---@param place evhost.follow.Place
---@return evhost.tail.Reader? reader
function Rotation:resume(place)
  local reader = self:find(place)
  if not reader and place.offset > 0 then
    local message = "the cursor's file was truncated, compressed or removed, with any unread lines"
    log.warn(message, { path = self.path })
  end
  return reader
end

---Begins with the live file.
---@return evhost.tail.Reader? reader
function Rotation:begin()
  local reader = rotation.open(self.path)
  local live = reader and reader:status()
  for _, file in ipairs(self:list()) do
    self.done[file.id] = true
  end
  self.since = live and live.modified or 0
  return reader
end

---@param file evhost.follow.File
---@param left evhost.tail.Reader
---@return boolean
local function is_copy(file, left)
  local offset, buffered = left:position()
  if file.size > offset + buffered then
    return false
  end
  local reader <close> = rotation.open(file.path)
  local head = reader and reader:head()
  return head ~= nil and left:head():sub(1, #head) == head
end

---The oldest rotated file that is unread.
---@param left evhost.tail.Reader? what has just been read to its end
---@return evhost.tail.Reader? reader
function Rotation:next_rotated(left)
  local done, left_id, chosen = {}, left and left:status().id, nil
  for _, file in ipairs(self:list()) do
    local is_done = self.done[file.id]
      or file.id == left_id
      or file.modified < self.since
      or left ~= nil and file.size > 0 and is_copy(file, left)
    done[file.id] = is_done or nil
    chosen = chosen or not is_done and file.size > 0 and file
  end
  self.done = done
  if not chosen then
    return nil
  end
  local reader = rotation.open(chosen.path)
  if reader and reader:status().id == chosen.id then
    self.done[chosen.id] = true
    return reader
  end
  local _ <close> = reader -- the names have moved on since the listing
  return self:next_rotated(left)
end

---@param path string
---@return evhost.follow.Rotation
function rotation.new(path)
  return setmetatable({ path = path, done = {}, since = 0 }, Rotation)
end

return rotation
