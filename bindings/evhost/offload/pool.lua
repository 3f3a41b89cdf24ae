-- Threads that each make one call at a time. They start on demand, and stay.
local background = require "evhost.service.background"
local ev = require "evhost"
local internal = require "evhost.internal"
local take_turn = require "evhost.take_turn"
local thread = require "evhost.thread"

---@class evhost.offload.Thread
---@field port evhost.Port
---@field wakeups evhost.Stream the port's fd, which the loop then need not duplicate for each wait
---@field path string
---@field cpath string

---@class evhost.offload.Pool
---@field permits evhost.Semaphore
---@field idle evhost.offload.Thread[]
local Pool = {}
Pool.__index = Pool

---What a call holds until its thread has answered, even if nobody waits for that any more.
---@class evhost.offload.Call
---@field pool evhost.offload.Pool
---@field lock? evhost.Guard
---@field permit? evhost.Guard
---@field thread? evhost.offload.Thread
local Call = {}

---@param call evhost.offload.Call
local function release(call)
  local _ <close> = call.lock
  local _ <close> = call.permit
end

---@param call evhost.offload.Call
---@return string? answer nil if the thread has died
local function await_answer(call)
  local worker, answer = assert(call.thread), "" ---@type evhost.offload.Thread, string?
  while answer == "" do
    ev.wait(worker.wakeups, "r")
    answer = worker.port:receive(0)
  end
  call.thread = nil
  if answer then
    table.insert(call.pool.idle, worker)
  end
  release(call)
  return answer
end

---@param call evhost.offload.Call
function Call.__close(call)
  internal.hold_clock(-1)
  if call.thread then
    call.thread.port:detach()
    background(ev.spawn, await_answer, call)
  else
    release(call)
  end
end

---@return evhost.offload.Thread? thread
---@return string? problem
local function start_thread()
  local port, problem = thread.start("evhost.offload.thread", package.path, package.cpath, "")
  local wakeups
  if port then
    wakeups, problem = ev.stream(port)
  end
  if not (port and wakeups) then
    return nil, problem
  end
  return { port = port, wakeups = wakeups, path = package.path, cpath = package.cpath }
end

---@param worker evhost.offload.Thread
---@param request string
local function send(worker, request)
  local search = ""
  if worker.path ~= package.path or worker.cpath ~= package.cpath then
    worker.path, worker.cpath = package.path, package.cpath
    search = thread.pack("search", worker.path, worker.cpath)
  end
  worker.port:send { search, request }
end

---@param size integer
---@return evhost.offload.Pool
function Pool.new(size)
  return setmetatable({ permits = ev.semaphore(size), idle = {} }, Pool)
end

---@param module string
---@param name string
---@param ... any
---@return string request
function Pool.request(module, name, ...)
  return thread.pack("call", module, name, ...)
end

---Waits for a free thread, and then for its answer.
---@param request string
---@param lock? evhost.Semaphore held for as long as the call runs
---@return string? answer packs what `pcall` gave
---@return string? problem
function Pool:run(request, lock)
  internal.hold_clock(1)
  local call <close> = setmetatable({ pool = self }, Call)
  -- Calls that were given up keep nothing alive, and one of them may have what this one needs.
  local _ <close> = internal.hide(ev.after(math.huge, type))
  call.lock = lock and lock:acquire()
  call.permit = self.permits:acquire()
  take_turn()
  local worker, problem = table.remove(self.idle), nil
  if not worker then
    worker, problem = start_thread()
  end
  if not worker then
    return nil, problem
  end
  send(worker, request)
  call.thread = worker
  return await_answer(call), "its thread has ended"
end

return Pool
