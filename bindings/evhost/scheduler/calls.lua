-- The calls that the engine makes of its scheduler. Most only become a message for a job.
local policies = require "evhost.scheduler.policy"

local calls = {}

local DRAIN, LOOK = { kind = "drain" }, { kind = "look" }

---@param self evhost.scheduler.Scheduler
function calls.declare(self, name, schedule, packed_policy, mode, edition, time)
  local job = self.declared:post(name, { kind = "declare", time = time })
  job.schedule, job.policy = schedule, policies.unpack(packed_policy)
  job.mode, job.edition = mode, edition
  if mode == "scheduled" and not self.first_declared then
    self.first_declared, self.has_news = time, true
  end
end

---@param self evhost.scheduler.Scheduler
function calls.cancel(self, name, edition)
  local job = self.declared:post(name, { kind = "cancel" })
  job.mode, job.edition = "cancelled", edition
end

---@param self evhost.scheduler.Scheduler
---@param message evhost.scheduler.Message
function calls.post(self, name, message)
  self.declared:post(name, message)
  if message.call then -- so that the callee's job is locked from the start
    self.declared:post(message.call.job, LOOK)
  end
end

-- The commonest message travels without the names of its fields.
---@param self evhost.scheduler.Scheduler
function calls.finish(self, name, id, claim, status, started, time, more)
  local message = more or { kind = "", id = 0, claim = 0, status = "", started = 0, time = 0 }
  message.kind, message.id, message.claim = "finish", id, claim
  message.status, message.started, message.time = status, started, time
  local declared = self.declared
  local job = declared:post(name, message)
  job.held = job.held - 1
  if job.held == 0 and declared.lingering[job] then
    declared.lingering[job] = nil
  end
end

---@param self evhost.scheduler.Scheduler
---@param request evhost.scheduler.ValueRequest
function calls.write_value(self, request)
  table.insert(self.requests, request)
end

---Is answered once the messages that were sent before it have been committed.
---@param self evhost.scheduler.Scheduler
function calls.barrier(self, ticket)
  table.insert(self.barriers, { ticket = ticket, after = self.declared.arrival })
end

---@param self evhost.scheduler.Scheduler
---@param read evhost.storage.Read
function calls.read(self, read)
  table.insert(self.reads, read)
end

---@param self evhost.scheduler.Scheduler
---@param report string
function calls.report(self, report)
  self.chores:save_report(self, report)
end

---@param self evhost.scheduler.Scheduler
function calls.listen(self, is_listening)
  self.listening = is_listening
end

---@param self evhost.scheduler.Scheduler
---@param has_failed? boolean whether the process is ending because of an error
function calls.drain(self, has_failed)
  if not self.draining then
    if self.wary_until then -- the messages that were put off are waited for now
      self.declared:replan(self.declared.arrival)
    end
    for job in pairs(self.declared.pinning) do
      self.declared:post(job.name, DRAIN)
    end
  end
  self.draining, self.has_failed = true, has_failed or self.has_failed
end

-- A tick that is sent before the last batch has run takes only what was left over, and it may come
-- without the latest reports, so it takes no job that those could concern.
---@param self evhost.scheduler.Scheduler
function calls.tick(self, leftovers)
  self.asked, self.horizon = true, leftovers and self.taken_at or nil
end

return calls
