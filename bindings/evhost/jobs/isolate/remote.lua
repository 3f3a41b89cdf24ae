-- Stands in for evhost.jobs in the process of an isolated run, where nothing is scheduled and no
-- state is open: jobs and stores are the host's. The top level has run there already, so here what
-- it would change is left out.
local ev = require "evhost"
local wire = require "evhost.process.wire"

local remote = {
  is_declared = false, -- whether the script has come to the job of this run
  is_live = false, -- whether the top level is over, and the run has begun
  on_stop = os.exit,
}

---Takes what the host has sent unasked, which is always the order to stop.
function remote.listen()
  if ev.wait(wire.CHILD_FD, "r", 0) then
    local _ = wire.receive() or os.exit(1)
    remote.on_stop()
  end
end

---Blocks until the host has answered.
---@param ... any one of the `calls` of evhost.jobs.isolate, and its arguments
---@return any
local function call(...)
  wire.send("call", wire.pack(...))
  local packed = (wire.receive() or os.exit(1))[1]
  while packed == "stop" do
    remote.on_stop()
    ev.sleep(0)
    packed = (wire.receive() or os.exit(1))[1]
  end
  local succeeded, value = wire.unpack(packed)
  return not succeeded and error(value, 0) or value
end

local engine = {}

---@param kind "get"|"set"
---@param ... any
---@return any
function engine.ask(_, kind, ...)
  if kind == "get" or remote.is_live then
    return call("store", kind, ...)
  end
end

local function get_engine()
  return engine
end

---@generic T
---@param self T
---@return T
local function nothing(self)
  return self
end

local Handle = { cancel = nothing, ref = nothing, unref = nothing, __close = nothing }
Handle.__index = Handle

function Handle.active()
  return true
end

local Job = setmetatable({ __name = "evhost.job", __close = nothing }, Handle)
Job.__index = Job

for _, method in ipairs { "next", "history", "zone", "active" } do
  Job[method] = function(self, ...)
    return call("job", self.name, method, ...)
  end
end

function Job:cancel()
  if remote.is_live then
    call("job", self.name, "cancel")
  end
end

function Job:trigger()
  local task = setmetatable({}, Handle)
  if remote.is_live then
    local number = call("job", self.name, "trigger")
    for _, method in ipairs { "join", "status", "cancel", "active" } do
      task[method] = function()
        return call("triggered", number, method)
      end
    end
  else
    function task.join()
      if remote.is_declared then
        ev.sleep(0) -- the top level ends here
      end
      return self:history(1)[1]
    end
  end
  return task
end

---@param on_job fun(given: evhost.JobOptions) called for each job that the script declares
function remote.install(on_job)
  local declared = {}
  local jobs = { configure = nothing }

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

  function jobs.on_job()
    return setmetatable({}, Handle)
  end

  function jobs.store(name)
    return setmetatable({ name = name, engine = get_engine }, require "evhost.jobs.values")
  end

  package.loaded["evhost.jobs"] = jobs
end

return remote
