-- The steps of one pass of a run: what was saved is returned, and the rest is done and saved.
local arguments = require "evhost.jobs.arguments"
local ev = require "evhost"
local internal = require "evhost.internal"
local public = require "evhost.storage.public"
local sizes = require "evhost.storage.sizes"

---@class evhost.jobs.SavedStep
---@field kind "step"|"sleep"|"receive"|"call"
---@field status "waiting"|"ok"|"failed"|"timeout"
---@field position? integer nil for a value that has been sent, and not yet asked for
---@field attempt? integer
---@field value? string
---@field error? string
---@field left? integer microseconds until its deadline

---@class evhost.jobs.Steps
---@field run evhost.jobs.Run
---@field saved table<string, evhost.jobs.SavedStep>
---@field used table<string, true> the names that this pass has come to
---@field waits table<string, evhost.Channel>
---@field count integer
---@field last_position integer
---@field is_leaving? boolean whether it was suspended for a shutdown
local Steps = {}
Steps.__index = Steps

local OBSTACLES = {
  step = "it cannot be used inside run:step",
  timeout = "it cannot be used inside ev.timeout, as the run may be suspended",
}

Steps.OUTSIDE = "it can be used only by the run itself, and the tasks that it spawns"

---@param run evhost.jobs.Run
---@return evhost.jobs.Steps
function Steps.new(run)
  local saved, count, last = run._resumption and run._resumption.steps or {}, 0, 0
  for _, step in pairs(saved) do
    count, last = count + (step.position and 1 or 0), math.max(last, step.position or 0)
  end
  local self = { run = run, saved = saved, used = {}, waits = {}, count = count }
  self.last_position = last
  return setmetatable(self, Steps)
end

---Takes a name for this pass.
---@param name any
---@param kind string
---@return integer? position
---@return string? problem
function Steps:reach(name, kind)
  local _, problem = arguments.name("the name", name)
  local saved = not problem and self.saved[name]
  local _, obstacle = internal.can_suspend()
  if problem then
    return nil, problem
  elseif internal.contained() ~= self.run then
    return nil, Steps.OUTSIDE
  elseif obstacle and kind ~= "step" then
    return nil, OBSTACLES[obstacle]
  elseif self.used[name] then
    return nil, ("the name '%s' has been used in this run already"):format(name)
  elseif saved and saved.position and saved.kind ~= kind then
    return nil, ("'%s' was saved by run:%s; give this step another name"):format(name, saved.kind)
  elseif not (saved and saved.position) and self.count >= sizes.STEPS then
    return nil, ("a run can have at most %d steps"):format(sizes.STEPS)
  end
  self.used[name] = true
  if saved and saved.position then
    return saved.position, nil
  end
  self.count, self.last_position = self.count + 1, self.last_position + 1
  return self.last_position, nil
end

---Takes the news that a step has been resolved.
---@param name string
---@param step evhost.jobs.SavedStep
function Steps:resolve(name, step)
  self.saved[name] = step
  if self.waits[name] then
    self.waits[name]:close()
  end
end

---@return string[] names that the suspended run waits for; none if it is to go on at once
function Steps:awaited()
  local names = {}
  for name in pairs(not self.is_leaving and self.waits or {}) do
    names[#names + 1] = name
  end
  return names
end

---@param saved evhost.jobs.SavedStep
---@return any
local function outcome_of(saved)
  if saved.status == "failed" then
    error(saved.error, 0)
  end
  return public.value(saved.value)
end

---@param is_done boolean
---@param result any
---@param detail any
---@return boolean has_worked
---@return any result or the problem
local function judge(is_done, result, detail)
  if is_done and not result and detail then
    return false, detail
  end
  return is_done, result
end

---@param name string
---@param position integer
---@param fn function
---@param ... any
---@return any result
function Steps:perform(name, position, fn, ...)
  local run, saved = self.run, self.saved[name]
  local runs = require "evhost.jobs.run"
  local runner = run._runner --[[@as evhost.jobs.Runner]]
  if saved and saved.position and (saved.status == "ok" or saved.attempt == run.attempt) then
    return outcome_of(saved)
  elseif runner:is_leaving() and internal.can_suspend() then
    self.is_leaving = true
    internal.recv_or_suspend(ev.channel())
  end
  local began, traceback = ev.now(), nil
  local function trace(problem)
    traceback = debug.traceback("step '" .. name .. "' failed", 2)
    return problem
  end
  local has_worked, result = judge(internal.unsuspendable(xpcall, fn, trace, ...))
  local message = { kind = "step", name = name, position = position }
  message.took = math.floor((ev.now() - began) * 1e6)
  if not has_worked and ev.cancelled(result) then
    self.used[name] = nil
    error(result, 0)
  elseif not has_worked then
    message.error = runs.describe(result)
    runs.keep_traceback(run, traceback)
  else
    local text, problem = arguments.json(("the result of step '%s'"):format(name), result)
    message.value = problem and runs.stop(run, "failed", { error = problem, delay = false }) or text
  end
  local _, problem = runner:ask(message)
  if problem or message.error then
    error(problem or message.error, 0)
  end
  return public.value(message.value)
end

---Waits in memory while other tasks of the run are at work, and otherwise suspends it.
---@private
---@param name string
---@param saved evhost.jobs.SavedStep
function Steps:park(name, saved)
  local news = ev.channel()
  local _ <close> = saved.left and internal.hide(ev.after(saved.left / 1e6, news.close, news))
  self.waits[name] = news
  local was_woken, problem = pcall(internal.recv_or_suspend, news)
  self.waits[name] = nil
  if not was_woken then
    error(problem, 0)
  end
end

---Begins a sleep, a wait for a value or a call, and waits for its outcome.
---@param name string
---@param message evhost.scheduler.Message
---@return any value
---@return string? problem with the call itself
function Steps:await(name, message)
  local saved = self.saved[name]
  message.kind, message.names = "await", { name }
  -- What was read at the start of the pass has an old `left`, so a deadline is asked for afresh.
  local must_ask = not (saved and saved.position) or saved.left ~= nil
  while true do
    if must_ask then
      local answer, problem = assert(self.run._runner):ask(message)
      if not answer then
        return nil, problem
      end
      saved = self.saved[name] -- which may be newer than the answer
      saved = saved and saved.position and saved.status ~= "waiting" and saved or answer
    end
    if saved.status ~= "waiting" then
      return outcome_of(saved), nil
    end
    self:park(name, saved)
    saved = self.saved[name] or saved
    must_ask = saved.status == "waiting" or not saved.position
  end
end

return Steps
