-- What the supervisor holds for its workers, so that it outlasts each of them: the listening
-- sockets, and the file that stands in for state in memory.
local internal = require "evhost.internal"
local ev = require "evhost"

local shared = {}

---@type table<string, { fd: integer, address: string, users: table<any, true> }>
local sockets = {}
local binding = ev.semaphore(1) -- looking a name up waits
local scratch ---@type string?

---@param user any whatever is to hold the socket open
---@param key string
---@param address string
---@param bind fun(address: string): integer?, string?, string?
---@return integer? fd
---@return string? reason
---@return string? code
function shared.claim(user, key, address, bind)
  local _ <close> = binding:acquire()
  if not sockets[key] then
    local fd, reason, code = bind(address)
    if not fd then
      return nil, reason, code
    end
    sockets[key] = { fd = fd, address = address, users = {} }
  end
  sockets[key].users[user] = true
  return sockets[key].fd
end

---@param key string
local function close(key)
  local socket = sockets[key]
  sockets[key] = nil
  internal.close_fd(socket.fd)
  internal.remove_stale_socket(socket.address)
end

---@param user any
---@param only? string one key; all that it holds by default
function shared.release(user, only)
  for key, socket in pairs(sockets) do
    if key == (only or key) then
      socket.users[user] = nil
      if not next(socket.users) then
        close(key)
      end
    end
  end
end

function shared.close_sockets()
  for key in pairs(sockets) do
    close(key)
  end
end

---@return string? path
---@return string? problem
function shared.scratch_state()
  local problem
  if not scratch then
    scratch, problem = internal.make_folder((os.getenv "TMPDIR" or "/tmp") .. "/evhost-XXXXXX")
  end
  return scratch and scratch .. "/state.db", problem
end

function shared.remove_scratch()
  if scratch then
    for _, suffix in ipairs { "", "-wal", "-shm", "-lock" } do
      os.remove(scratch .. "/state.db" .. suffix)
    end
    os.remove(scratch)
  end
end

return shared
