-- Stands in for evhost.jobs in the process of an isolated run, where nothing is scheduled and no
-- state is open: each call on a job or a store is passed to the host. The top level has run there
-- already, so here what it would change is left out.
local ev = require "evhost"
local internal = require "evhost.internal"
local wire = require "evhost.process.wire"

local remote = {
  is_declared = false, -- whether the script has come to the job of this run
  is_live = false, -- whether the top level is over, and the run has begun
  ---What the host sends unasked.
  ---@type table<string, function>
  handlers = { stop = os.exit },
}

local answers, tickets = {}, 0 ---@type table<integer, evhost.Channel>, integer
local watcher ---@type evhost.Handle?

---@param ticket integer
---@param ... any
function remote.handlers.answer(ticket, ...)
  local channel = answers[ticket]
  answers[ticket] = nil
  channel:send(table.pack(...))
  if not (next(answers) or remote.is_live) then
    assert(watcher):unref()
  end
end

---@param kind string
---@param ... any
local function handle(kind, ...)
  if remote.handlers[kind] then
    remote.handlers[kind](...)
  end
end

local function receive()
  while ev.wait(wire.CHILD_FD, "r", 0) do
    handle(wire.unpack((wire.receive() or os.exit(1))[1]))
  end
end

---The watcher keeps the loop alive while the run lasts, and before that while an answer is awaited.
function remote.listen()
  watcher = watcher or internal.hide(internal.detached(ev.watch, wire.CHILD_FD, "r", receive))
  watcher:ref()
end

---Waits until the host has answered. What it raises is raised at the line that called the caller.
---@param ... any one of the `calls` of evhost.jobs.isolate, and its arguments
---@return any ...
function remote.call(...)
  local is_packed, packed = pcall(wire.pack, tickets + 1, ...)
  if not is_packed then
    error("JSON cannot hold what this call was given: " .. packed, 3)
  end
  local channel = ev.channel(1)
  tickets = tickets + 1
  answers[tickets] = channel
  remote.listen()
  wire.send("call", packed)
  local answer = channel:recv()
  if not answer[1] then
    error(answer[2], 3)
  end
  return table.unpack(answer, 2, answer.n)
end

local call = remote.call

---@param ... any
---@return any ...
local function pass(...)
  return ...
end

local engine = {}

function engine.read(_, read)
  return (call("engine", "read", read))
end

function engine.write_value(_, request)
  return not remote.is_live or call("engine", "write_value", request)
end

local function get_engine()
  return engine
end

local Handle = { cancel = pass, ref = pass, unref = pass, __close = pass }
Handle.__index = Handle

function Handle.active()
  return true
end

-- What a call that would change something gives at the top level.
-- stylua: ignore
local HELD_BACK = {
  cancel = {}, enqueue = { 0, false }, enqueue_all = { {} }, send = { false }, retry = { true },
  cancel_run = { false }, wait = { nil, "gone" },
}

---In the host these calls wait, and the top level ends at its first wait after the job.
local function end_top_level()
  if remote.is_declared then
    ev.sleep(0)
  end
end

---@param method string
---@return any ...
local function hold_back(method)
  if method ~= "cancel" then
    end_top_level()
  end
  return table.unpack(HELD_BACK[method], 1, 2)
end

local Job = { __name = "evhost.job", __close = pass, ref = pass, unref = pass }
Job.__index = Job

local METHODS = "next history zone active get cancel enqueue enqueue_all send retry cancel_run wait"

for method in METHODS:gmatch "%S+" do
  Job[method] = function(self, ...)
    if getmetatable(self) ~= Job then
      error(("call it as job:%s(...), with a colon"):format(method), 2)
    elseif HELD_BACK[method] and not remote.is_live then
      return hold_back(method)
    end
    return pass(call("job", self.name, method, ...))
  end
end

function Job:trigger(...)
  local task = setmetatable({}, Handle)
  if remote.is_live then
    local number = call("job", self.name, "trigger", ...)
    for _, method in ipairs { "join", "status", "cancel", "active" } do
      task[method] = function(_, ...)
        return pass(call("triggered", number, method, ...))
      end
    end
  else
    function task.join()
      end_top_level()
      return self:history(1)[1]
    end
  end
  return task
end

---@param on_job fun(given: evhost.JobOptions) called for each job that the script declares
function remote.install(on_job)
  local declared = {}
  local jobs = { configure = pass, alert = pass, wait_ready = end_top_level }

  function jobs.problem() end

  function jobs.job(given)
    on_job(given)
    declared[given.name] = setmetatable({ name = given.name }, Job)
    return declared[given.name]
  end

  function jobs.jobs()
    local copy = {}
    for name, job in pairs(declared) do
      copy[name] = job
    end
    return copy
  end

  function jobs.enqueue(...)
    if not remote.is_live then
      return hold_back "enqueue"
    end
    return pass(call("ev", "enqueue", ...))
  end

  function jobs.on_job()
    return setmetatable({}, Handle)
  end

  function jobs.store(name)
    return setmetatable({ name = name, engine = get_engine }, require "evhost.jobs.values")
  end

  function internal.settings.publish(...)
    wire.send("call", wire.pack(false, "ev", "publish", ...))
  end

  package.loaded["evhost.jobs"] = jobs
end

return remote
