-- Scheduled jobs: ev.job, ev.jobs, ev.on_job, ev.store and ev.configure, and below them the entry
-- points of the commands and of evhost.testing. What each mode does with a job:
--   "script"         schedules it
--   "check", "next"  keeps it in the list, and uses state in memory; "check" collects bad ones
--   any other        runs it only when it is triggered
local Engine = require "evhost.jobs.engine"
local Job = require "evhost.jobs.handle"
local Store = require "evhost.jobs.values"
local arguments = require "evhost.jobs.arguments"
local ev = require "evhost"
local internal = require "evhost.internal"
local locations = require "evhost.storage.location"
local is_one_shot = require("evhost.scheduler.timetable").is_one_shot
local options = require "evhost.options"

-- busted forgets modules between files, but `ev` keeps its fields, and a process has one engine.
if internal.jobs then
  return internal.jobs
end

local jobs = {}
internal.jobs = jobs

local SETTINGS = { state = "string", name = "string", lease = "number|string" }

local configured = {}
local listeners = {} -- in order; up to half of them may have been cancelled

---@type evhost.jobs.Engine?, evhost.jobs.Engine?
local real, virtual

---@type evhost.SqliteConnection? what a virtual crash has left
local virtual_state

---Under `evhost check`, each bad job as "file:line: message". ev.job then raises nothing.
---@type string[]
jobs.problems = {}

---@return evhost.storage.Location?
---@return string?
local function in_memory()
  local location = { kind = "memory", target = "", display = "memory", namespace = "" }
  location.connection = internal.is_virtual() and virtual_state or nil
  return location
end

---@return evhost.storage.Location?
---@return string?
local function locate()
  local settings = internal.settings
  if ev.mode == "check" or ev.mode == "next" then
    return in_memory()
  end
  local script = settings.script
  if not settings.hosted and not script then
    -- The `lua` command puts itself before the script, if there is one.
    local words = rawget(_G, "arg")
    script = type(words) == "table" and words[-1] and words[0] ~= "-" and words[0]
  end
  local choice = { script = script or nil, state = settings.state, name = settings.name }
  choice.configured, settings.script = configured, choice.script
  local registry = require "evhost.storage.registry"
  local location, problem = (ev.mode == "run" and registry.for_run or registry.for_host)(choice)
  if location and location.kind == "postgres" then
    local password = select(2, locations.split_password(location.target)) or os.getenv "PGPASSWORD"
    pcall(ev.secret, password) -- which refuses one that is too short to mask
  end
  if location and location.kind == "memory" and settings.share_memory then
    return settings.share_memory(location)
  end
  return location, problem
end

---@return evhost.jobs.Engine
local function engine()
  if internal.is_virtual() then
    virtual = virtual or Engine.new(in_memory, listeners)
    return virtual
  end
  real = real or Engine.new(locate, listeners)
  return real
end

---@return evhost.storage.Location? location of the state, once the script has opened it
function jobs.location()
  return real and real.client.location
end

internal.on_drain(function(grace)
  if real then
    real:drain(grace)
  end
end)

internal.on_finish(function()
  if real then
    real:close()
  end
end)

---@param given evhost.JobOptions
---@param owner evhost.jobs.Engine
---@return evhost.jobs.Job
local function define(given, owner)
  local job = require("evhost.jobs.definition")(given)
  local namesake = owner.jobs[job.name]
  local is_over = namesake and namesake.condition == "done" and is_one_shot(namesake.schedule)
  if namesake and namesake.condition ~= "cancelled" and not is_over then
    error("another job has this name", 0)
  end
  job.engine = owner
  return setmetatable(job, Job)
end

---What is wrong with a job's options, if anything. It declares nothing.
---@param given any
---@return string? problem
function jobs.problem(given)
  local defined, problem = pcall(define, given, engine())
  return not defined and tostring(problem) or nil
end

---@param given evhost.JobOptions
---@return evhost.Job
function jobs.job(given, ...)
  options.check_extra("ev.job", ...)
  local owner = engine()
  local defined, job = pcall(define, given, owner)
  if not defined then
    local name = type(given) == "table" and type(given.name) == "string" and given.name
    local label = name and #name <= 80 and not name:find("%c") and (" '%s'"):format(name) or ""
    local message = ("ev.job%s: %s"):format(label, job)
    if ev.mode ~= "check" then
      error(message, 2)
    end
    local caller = debug.getinfo(2, "Sl")
    local where = caller and caller.currentline > 0 and caller
    local position = where and ("%s:%d: "):format(where.short_src, where.currentline) or ""
    table.insert(jobs.problems, position .. message)
    -- A stand-in, so that the script goes on to its other jobs.
    job = define({ name = "bad job " .. #jobs.problems, cron = "@reboot", run = error }, owner)
    job.referenced = false
    return job
  end
  owner:add(job)
  if collectgarbage "isrunning" then
    collectgarbage("step", 1) -- or a burst of declarations leaves twice its size in garbage
  end
  if ev.mode ~= "script" and not owner.virtual then
    job.referenced = false
    return job
  end
  owner.client:need(1)
  if internal.settings.holds_jobs and not owner.virtual then
    owner:hold(job)
  else
    owner:declare(job)
  end
  return job
end

---@return table<string, evhost.Job>
function jobs.jobs(...)
  options.check_extra("ev.jobs", ...)
  local owner, by_name = engine(), {}
  for _, list in ipairs { owner.finished, owner.jobs } do
    for name, job in pairs(list) do
      by_name[name] = job.condition ~= "cancelled" and job or nil
    end
  end
  return by_name
end

---@param name string
---@param payload? any
---@param given? evhost.EnqueueOptions
---@return integer id
---@return boolean is_new
function jobs.enqueue(name, payload, given, ...)
  options.check_extra("ev.enqueue", ...)
  if type(name) ~= "string" or not utf8.len(name) or name:find "%c" then
    error("ev.enqueue: expected a job's name, got " .. tostring(name), 2)
  end
  local owner = engine()
  local job = owner:find(name)
  local message, problem = arguments.enqueue({ payload }, 1, given, job and job.policy.zone)
  local answer
  if message and not job and (ev.mode == "check" or ev.mode == "next") then
    return 0, true -- the state that would know of it is not opened
  elseif message and job then
    answer, problem = owner:ask_of(job, message)
  elseif message then
    answer, problem = owner:ask(name, message)
  end
  if not answer then
    error("ev.enqueue: " .. problem, 2)
  end
  return answer.ids[1], answer.is_new
end

---@class evhost.jobs.Listener
---@field fn? fun(record: evhost.JobRecord)
---@field virtual boolean
local Listener = { __name = "evhost.job_listener" }
Listener.__index = Listener

local cancelled = 0

function Listener:cancel(...)
  options.check_method("listener:cancel", self, Listener, ...)
  cancelled, self.fn = cancelled + (self.fn and 1 or 0), nil
  if 2 * cancelled <= #listeners then
    return
  end
  local kept = 0
  for i = 1, #listeners do
    local listener = listeners[i]
    listeners[i] = nil
    if listener.fn then
      kept = kept + 1
      listeners[kept] = listener
    end
  end
  cancelled = 0
end

function Listener:__close()
  self:cancel()
end

---@return boolean
function Listener:active()
  return self.fn ~= nil
end

-- A listener never keeps the loop alive.
function Listener:ref()
  return self
end
Listener.unref = Listener.ref

function Listener:__tostring()
  return self.fn and "job listener (active)" or "job listener (cancelled)"
end

---@param fn fun(record: evhost.JobRecord)
---@return evhost.jobs.Listener
function jobs.on_job(fn, ...)
  options.check_extra("ev.on_job", ...)
  if type(fn) ~= "function" then
    error("ev.on_job: expected a function, got " .. type(fn), 2)
  end
  table.insert(listeners, setmetatable({ fn = fn, virtual = internal.is_virtual() }, Listener))
  engine():listen()
  return listeners[#listeners]
end

---@param ... any
function jobs.alert(...)
  return require "evhost.alert"(engine(), ...)
end

---@param name string
---@return evhost.Store
function jobs.store(name, ...)
  options.check_extra("ev.store", ...)
  if type(name) ~= "string" or #name > Store.MAX_KEY then
    error(("ev.store: the name must be a string of up to %d bytes"):format(Store.MAX_KEY), 2)
  end
  return setmetatable({ name = name, engine = engine }, Store)
end

---@param given evhost.Configuration
function jobs.configure(given, ...)
  options.check_extra("ev.configure", ...)
  options.check("ev.configure", given, SETTINGS)
  local lease = given.lease and internal.duration(given.lease)
  if given.lease and not (lease and lease >= 1 and lease <= 3600) then
    error("ev.configure: option 'lease' must be a duration from 1s to 1h", 2)
  elseif internal.is_virtual() then
    return
  elseif real and real.client.location then
    error("ev.configure: the state is already open; configure it before the script first waits", 2)
  end
  configured.state = given.state or configured.state
  configured.name = given.name or configured.name
  configured.lease = lease or configured.lease
end

---Waits until the state is open and all jobs declared so far are in it. It returns at once if
---nothing uses state, and raises if the state cannot be opened.
function jobs.wait_ready()
  local owner = engine()
  if not internal.settings.holds_jobs then
    owner:release()
  end
  if owner.editions > 0 then
    owner:await_commit()
  end
end

---For `evhost run`: waits for the runs that hooks and runs have triggered, and for their hooks.
function jobs.wait_idle()
  engine():wait_idle()
end

---For a worker that is being replaced: starts no more runs, and waits for those under way.
function jobs.retire()
  if real then
    real:drain(math.huge)
  end
end

---For evhost.testing: the wall clock has been stepped.
function jobs.clock_stepped()
  if virtual and virtual.client.location then
    virtual.client:call("tick")
  end
end

---For evhost.testing: forgets the jobs, listeners and state of the virtual clock.
---@param keeps_state? boolean to play a crash, after which a new host finds the same state
function jobs.leave_virtual(keeps_state)
  for _, listener in ipairs(table.move(listeners, 1, #listeners, 1, {})) do
    if listener.virtual then
      listener:cancel()
    end
  end
  if virtual then
    local crashed, scheduler = virtual, virtual.client.scheduler
    virtual, virtual_state =
      nil, scheduler and scheduler.db and scheduler.db.connection or virtual_state
    crashed:abandon()
  end
  if not keeps_state then
    virtual_state = nil
  end
end

return jobs
