-- One place among the workers, for one version of the script: starts a process for it, answers that
-- process, and starts another if it dies.
local ev = require "evhost"
local internal = require "evhost.internal"
local log = require "evhost.log"
local net = require "evhost.net"
local relay = require "evhost.pubsub.relay"
local shared = require "evhost.service.shared"
local systemd = require "evhost.service.systemd"
local udp = require "evhost.udp"
local watch = require "evhost.service.watch"
local wire = require "evhost.process.wire"

local settings = internal.settings

local FIRST_PAUSE, LONGEST_PAUSE = 0.1, 30
local HEALTHY_AFTER = 10 -- a worker that lives this long has its back-off forgotten
local KILL_AFTER = 2
local NOBODY_READS = 141 -- how a host exits once its standard output is broken

-- Names this start of the service, for `@reboot`.
local SERVICE = ("%d-%x"):format(ev.pid(), math.random(0))

---@class evhost.service.Slot
---@field id integer
---@field service string the name of this start, or "reload"
---@field on_change fun()
---@field task evhost.Task
---@field process? evhost.Process
---@field pause number before the next restart
---@field resting? evhost.Channel closed to cut that pause short
---@field has_started? boolean its script has been ready, or has run to its end
---@field is_loaded? boolean its script's top level is through
---@field is_leaving? boolean
---@field was_signalled? boolean
---@field failure? string why it could not start
---@field code? integer the exit status of a worker that failed to start, or was told to go
---@field is_over? boolean
local Slot = {}
Slot.__index = Slot

---@param process evhost.Process
---@param enclosed integer? an fd
---@param ... string
local function tell(process, enclosed, ...)
  internal.send_all(process.channel:getfd(), wire.encode(...), enclosed)
end

---@param process evhost.Process
---@param fd integer?
---@param reason? string
---@param code? string
local function hand_over(process, fd, reason, code)
  tell(process, fd, fd and "ok" or "failed", reason or "", code or "")
end

---What a worker sends. Each takes the slot, the process and the words of the message.
local messages = {}

---@param slot evhost.service.Slot
function messages.listen(slot, process, key, address)
  hand_over(process, shared.claim(slot, key, address, net.bind))
end

---@param slot evhost.service.Slot
function messages.udp(slot, process, key, address)
  hand_over(process, shared.claim(slot, key, address, udp.bind))
end

---@param slot evhost.service.Slot
function messages.relay(slot, process)
  local stream <close>, reason, code = relay.join(slot.id)
  hand_over(process, stream and stream:getfd(), reason, code)
end

---@param slot evhost.service.Slot
function messages.release(slot, _, key)
  shared.release(slot, key)
end

---@param slot evhost.service.Slot
function messages.watch(slot, process, path)
  local problem = watch.add(slot, path)
  tell(process, nil, problem and "failed" or "ok", problem or "")
end

function messages.scratch(_, process)
  local path, problem = shared.scratch_state()
  tell(process, nil, path and "ok" or "failed", path or tostring(problem))
end

---@param slot evhost.service.Slot
function messages.looping(slot)
  slot.has_started = true
  slot.on_change()
end

---@param slot evhost.service.Slot
function messages.loaded(slot)
  slot.is_loaded = true
  messages.looping(slot)
end

---@param slot evhost.service.Slot
function messages.signalled(slot)
  slot.was_signalled = true
end

function messages.alive() end

---@param self evhost.service.Slot
---@param process evhost.Process
local function on_silence(self, process)
  log.error(("worker %d has held its loop for %g s: killing it"):format(self.id, systemd.watchdog))
  process:kill "SIGKILL"
end

---@param self evhost.service.Slot
---@param process evhost.Process
local function converse(self, process)
  local function patience()
    return self.has_started and systemd.watchdog or math.huge
  end
  local watchdog <close> = ev.after(patience(), on_silence, self, process)
  for message in wire.read, process.channel do
    messages[message[1]](self, process, table.unpack(message, 2))
    watchdog:reset(patience())
  end
end

---Runs one worker process to its end.
---@return integer code
---@return string how
function Slot:run_process()
  local heartbeat = systemd.watchdog and systemd.watchdog / 4 or "-"
  local process <close>, problem = internal.start_process {
    program = settings.executable,
    argv = table.move(settings.words, 0, #settings.words, 1, {}),
    env = {
      ("EVHOST_WORKER=%d %d %s %s"):format(self.id, settings.workers, heartbeat, self.service),
      settings.watch and "EVHOST_WATCH=1" or "EVHOST_WATCH",
      "EVHOST_SHARES=1",
    },
    stdin = io.stdin,
    stdout = io.stdout,
    stderr = io.stderr,
    channel = "pipe",
    kill_after = KILL_AFTER,
    is_kept = true, -- so that closing it ends what it has left running
  }
  if not process then
    return 1, "could not be started: " .. problem
  end
  self.process, self.was_signalled = process, false
  local conversation <close> = ev.spawn(converse, self, process)
  local result = process:wait()
  self.process = nil
  ev.timeout(1, conversation.join, conversation) -- for its last words
  if result.signal then
    return result.code, "was killed by " .. result.signal
  elseif result.code == 0 and self.was_signalled then
    return 0, "was stopped by a signal"
  end
  return result.code, "exited with status " .. result.code
end

---@param how string
---@param lifetime number
function Slot:rest(how, lifetime)
  self.pause = lifetime >= HEALTHY_AFTER and FIRST_PAUSE or self.pause
  log.error(("worker %d %s; starting another in %g s"):format(self.id, how, self.pause))
  self.resting = ev.channel()
  ev.timeout(self.pause, self.resting.recv, self.resting)
  self.pause = math.min(2 * self.pause, LONGEST_PAUSE)
end

---@param self evhost.service.Slot
local function keep_filled(self)
  while not self.is_leaving do
    local began = ev.now()
    local code, how = self:run_process()
    if self.is_leaving then
      self.code = code
      break
    elseif code == 0 and not self.was_signalled then
      self.has_started, self.is_loaded = true, true
      shared.release(self)
      break
    elseif not self.has_started then
      self.failure, self.code = ("worker %d %s"):format(self.id, how), math.max(code, 1)
      break
    elseif code == NOBODY_READS then
      ev.exit(code)
      break
    end
    self:rest(how, ev.now() - began)
  end
  self.is_over = true
  self.on_change()
end

---@param id integer
---@param is_reload boolean
---@param on_change fun() called when it has started, failed or ended
---@return evhost.service.Slot
function Slot.start(id, is_reload, on_change)
  local self = setmetatable({ id = id, on_change = on_change, pause = FIRST_PAUSE }, Slot)
  self.service = is_reload and "reload" or SERVICE
  self.task = ev.spawn(keep_filled, self)
  return self
end

---@param signal evhost.Signal for the worker alone, which sees to its own children
function Slot:signal(signal)
  if self.process then
    ev.kill(self.process.pid, signal)
  end
end

---Starts no further process.
function Slot:leave()
  self.is_leaving = true
  if self.resting then
    self.resting:close()
  end
end

---Lets its worker finish what it is doing, and end.
function Slot:retire()
  self:leave()
  if self.process then
    tell(self.process, nil, "retire")
  end
end

return Slot
