-- What makes `evhost status` exit 1.
local health = {}

local FAILURES = { failed = true, timeout = true, interrupted = true }

---@param job evhost.JobSummary
---@return boolean
function health.has_failed(job)
  return job.last ~= nil and FAILURES[job.last.status] == true
end

---A job that has left the script can never recover, so it does not count.
---@param job evhost.JobSummary
---@return boolean
function health.is_good(job)
  return job.retired or not (health.has_failed(job) or job.overdue or job.stuck)
end

return health
