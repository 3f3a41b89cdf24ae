-- What makes `evhost status` exit 1.
local health = {}

local FAILURES = require("evhost.storage.statuses").FAILED

---@param job evhost.JobSummary
---@return boolean
function health.has_failed(job)
  return job.last ~= nil and FAILURES[job.last.status] == true
end

---A job that has left the script can never recover, so it counts only for work that it still owed.
---@param job evhost.JobSummary
---@return boolean
function health.is_good(job)
  if job.retired or job.missed then
    return not job.missed
  end
  local is_unattended = job.overdue or job.orphaned or job.hostless or job.ahead
  return not (health.has_failed(job) or job.stuck or is_unattended)
end

return health
