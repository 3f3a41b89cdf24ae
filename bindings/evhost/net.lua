-- ev.listen and ev.connect: which of a name's addresses to use, and what to say on failure.
local ev = require "evhost"
local internal = require "evhost.internal"
local options = require "evhost.options"
local take_turn = require "evhost.take_turn"

local net = {}

local HEAD_START = 0.25 -- that one address has on the next, as RFC 8305 advises
local BACKLOG_RETRY = 0.01

---@type table<evhost.Stream, string> so that starttls knows which name to expect
local connected_to = setmetatable({}, { __mode = "k" })

local clock_hold = setmetatable({}, {
  __close = function()
    internal.hold_clock(-1)
  end,
})

---Virtual time stands still until the result is closed.
---@return table
local function hold_clock()
  internal.hold_clock(1)
  return clock_hold
end

---@param what string the public function that was called
---@param address any
function net.check_address(what, address)
  if type(address) ~= "string" then
    error(("%s: address must be a string, got %s"):format(what, type(address)), 3)
  end
  local kind, problem = internal.address_kind(address)
  if not kind then
    error(("%s: bad address %q: %s"):format(what, address, problem), 3)
  end
end

---@param address string
---@return string[]? numeric
---@return string? reason
---@return string? code
function net.resolve(address)
  if internal.address_kind(address) == "numeric" then
    return { address }
  end
  local _ <close> = hold_clock()
  local lookup <close>, reason, code = internal.begin_lookup(address)
  if not lookup then
    return nil, reason, code
  end
  local answer = assert(lookup:read "a")
  code, reason = answer:match "^!(%S+) (.*)"
  if code then
    return nil, reason, code
  end
  local found = {}
  for line in answer:gmatch "[^\n]+" do
    found[#found + 1] = line
  end
  return found
end

---Takes IPv4 and IPv6 addresses in turn, since a network that drops one drops all of its family.
---@param addresses string[]
---@param ip6_first boolean
---@return string[]
local function alternate(addresses, ip6_first)
  local first, second, mixed = {}, {}, {}
  for _, address in ipairs(addresses) do
    table.insert((address:sub(1, 1) == "[") == ip6_first and first or second, address)
  end
  for i = 1, #addresses do
    mixed[#mixed + 1] = first[i]
    mixed[#mixed + 1] = second[i]
  end
  return mixed
end

---Makes a listening socket. Of a name's addresses it takes the first that this machine has, and
---IPv4 for choice, which every client can reach.
---@param address string
---@return integer? fd
---@return string? reason
---@return string? code
function net.bind(address)
  local addresses, reason, code = net.resolve(address)
  local fd
  for _, numeric in ipairs(alternate(addresses or {}, false)) do
    fd, reason, code = internal.bind(numeric)
    if code ~= "EADDRNOTAVAIL" and code ~= "EAFNOSUPPORT" then
      break
    end
  end
  return fd, reason, code
end

---Where ev.listen gets its socket, which it then owns. A worker puts here a function that asks the
---supervisor; it may wait.
net.get_listener = net.bind

---What http.serve gives ev.listen in place of a function, to take the connections in C.
---@type table<lightuserdata, true>
net.acceptors = {}

---What accepts on that socket. A worker counts the connections here.
net.serve = internal.serve

---Raises at the line that called the public function `what`.
---@param what string
---@param given? boolean|evhost.TlsOptions
---@param address? string that a client connects to; none for a server
---@return evhost.TlsOptions? options nil for no TLS
function net.tls_options(what, given, address)
  if not given then
    return nil
  end
  local all =
    { host = address and (address:match "^%[([^%%]*).*%]:%d+$" or address:match "^([^:]*):%d+$") }
  for name, value in
    pairs(given == true and {} or given --[[@as table]])
  do
    all[name] = value
  end
  local problem = require("evhost.net.tls").problem(all, not address)
  if problem then
    error(("%s: TLS: %s"):format(what, problem), 3)
  end
  return all
end

---@param address string
---@param fn fun(stream: evhost.Stream, peer: string)
---@param given? {tls?: evhost.TlsOptions}
---@return evhost.Server? server
---@return string? message
---@return string? code
function net.listen(address, fn, given, ...)
  net.check_address("listen", address)
  options.check_extra("listen", ...)
  if not (internal.is_callable(fn) or net.acceptors[fn]) then
    error("listen: fn must be a function, got " .. type(fn), 2)
  end
  if given ~= nil then
    options.check("listen", given, { tls = "table" })
  end
  local tls = net.tls_options("listen", given and given.tls)
  internal.check_mode "ev.listen"
  local server, context, fd, reason, code
  if tls then
    context, reason, code = require("evhost.net.tls").context(tls, true)
    fn = context and require("evhost.net.tls").accepting(context, fn) or fn
  end
  if not reason then
    fd, reason, code = net.get_listener(address)
  end
  if fd then
    server, reason, code = net.serve(fd, fn)
  end
  if not server then
    return nil, ("listen %s: %s"):format(address, reason), code
  end
  return server
end

-- A list of streams or handles that are closed together.
local Closing = {}

---@param list (evhost.Stream|evhost.Handle)[]
function Closing.__close(list)
  for _, item in ipairs(list) do
    local _ <close> = item
  end
end

---@param streams evhost.Stream[]
---@param patience number
---@return integer? index of one that became writable in that time
local function wait_for_any(streams, patience)
  if #streams == 1 then
    return ev.wait(streams[1], "w", patience) and 1 or nil
  end
  local ready = ev.channel(#streams)
  local watchers <close> = setmetatable({}, Closing)
  for i, stream in ipairs(streams) do
    watchers[i] = internal.hide(ev.watch(stream, "w", function()
      watchers[i]:cancel()
      ready:send(i)
    end))
  end
  local in_time, index = ev.timeout(patience, ready.recv, ready)
  return in_time and index or nil
end

---Tries the next address as soon as one fails or is slow, and keeps the first to answer.
---@param addresses string[]
---@return evhost.Stream? stream
---@return string? reason
---@return string? code
local function connect_to_any(addresses)
  local _ <close> = hold_clock()
  local pending <close> = setmetatable({}, Closing)
  local stream, reason, code
  local function note(result, why, name)
    -- That this machine lacks a family says less than what the other family answered.
    if not result and not (code and (name == "EADDRNOTAVAIL" or name == "EAFNOSUPPORT")) then
      reason, code = why, name
    end
    return result
  end
  while not stream and (addresses[1] or pending[1]) do
    if addresses[1] then
      pending[#pending + 1] = note(internal.begin_connect(table.remove(addresses, 1)))
    end
    local index = pending[1] and wait_for_any(pending, addresses[1] and HEAD_START or math.huge)
    if index then
      local attempt = table.remove(pending, index)
      stream = note(internal.end_connect(attempt))
      if not stream then
        attempt:close()
      end
    end
  end
  return stream, reason, code
end

---@param address string
---@param given? {tls?: boolean|evhost.TlsOptions}
---@return evhost.Stream? stream
---@return string? message
---@return string? code
function net.connect(address, given, ...)
  net.check_address("connect", address)
  options.check_extra("connect", ...)
  if type(given) == "number" or type(given) == "table" and rawget(given, "timeout") then
    error("connect: it has no timeout of its own (to limit a wait, use ev.timeout)", 2)
  elseif given ~= nil then
    options.check("connect", given, { tls = "boolean|table" })
  end
  local tls = net.tls_options("connect", given and given.tls, address)
  take_turn()
  local stream
  local addresses, reason, code = net.resolve(address)
  while addresses do
    stream, reason, code = connect_to_any(alternate(addresses, addresses[1]:sub(1, 1) == "["))
    -- With its backlog full, a Unix socket refuses where TCP would wait, and can't be polled.
    if stream or code ~= "EAGAIN" then
      break
    end
    ev.sleep(BACKLOG_RETRY)
  end
  if stream and tls then
    stream, reason, code = require("evhost.net.tls").start(stream, tls, false)
  end
  if not stream then
    return nil, ("connect %s: %s"):format(address, reason), code
  end
  connected_to[stream] = address
  return stream
end

---stream:starttls. Whoever connected is the client. Otherwise it is whoever names a host.
---@param stream evhost.Stream
---@param given? evhost.TlsOptions
---@return evhost.Stream? stream
---@return string? message
---@return string? code
function net.starttls(stream, given)
  local address = connected_to[stream]
    or not (given and given.certificate and not given.host) and ""
    or nil
  local tls = net.tls_options("stream:starttls", given or true, address) --[[@as evhost.TlsOptions]]
  return require("evhost.net.tls").start(stream, tls, not address)
end

---stream:certificate, for a stream that has TLS.
---@param stream evhost.Stream
---@return evhost.Certificate?
function net.certificate(stream)
  return require("evhost.net.tls").certificate(stream)
end

return net
