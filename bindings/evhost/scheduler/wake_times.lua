-- Which jobs to look at, and when: a heap of times, each with a list of jobs in order of arrival.
-- Nothing is removed early. An item counts if it is still its job's `wake`, or the job has
-- messages.

---@class evhost.scheduler.WakeTimes
---@field size integer items, stale ones included
---@field private times integer[]
---@field private lists table<integer, table>
---@field private taken table<integer, integer> how many, of a list that has been begun
local WakeTimes = {}
WakeTimes.__index = WakeTimes

---@return evhost.scheduler.WakeTimes
function WakeTimes.new()
  return setmetatable({ size = 0, times = {}, lists = {}, taken = {} }, WakeTimes)
end

local function push(heap, time)
  local at = #heap + 1
  while at > 1 and heap[at // 2] > time do
    heap[at] = heap[at // 2]
    at = at // 2
  end
  heap[at] = time
end

local function pop(heap)
  local size = #heap - 1
  local time, at, child = table.remove(heap), 1, 2
  while child <= size do
    if child < size and heap[child + 1] < heap[child] then
      child = child + 1
    end
    if heap[child] >= time then
      break
    end
    heap[at], at, child = heap[child], child, child * 2
  end
  if size > 0 then
    heap[at] = time
  end
end

---@param job evhost.scheduler.Job
---@param time integer
function WakeTimes:add(job, time)
  local list = self.lists[time]
  if list then
    list[#list + 1] = job
  else
    self.lists[time] = { job }
    push(self.times, time)
  end
  self.size = self.size + 1
end

---@return integer? time of the first item
function WakeTimes:first()
  return self.times[1]
end

---Takes up to `limit` jobs whose time has come, with their messages.
---@param now integer
---@param limit integer
---@param only_idle boolean whether to stop at a job with an attempt under way on this host
---@return evhost.scheduler.Job[] jobs
---@return table<evhost.scheduler.Job, table[]|false> messages
function WakeTimes:take(now, limit, only_idle)
  local jobs, messages, count, times = {}, {}, 0, self.times
  while count < limit and times[1] and times[1] <= now do
    local time = times[1]
    local list, first = self.lists[time], (self.taken[time] or 0) + 1
    local at, last = first, #list
    while at <= last and count < limit do
      local job = list[at]
      if only_idle and job.held > 0 then
        limit = count
        break
      elseif job.wake == time then
        job.wake = false
      elseif not job.inbox then
        job = nil
      end
      if job and messages[job] == nil then
        count = count + 1
        jobs[count], messages[job], job.inbox = job, job.inbox, false
      end
      at = at + 1
    end
    self.size, self.taken[time] = self.size - (at - first), at <= last and at - 1 or nil
    if at > last then
      self.lists[time] = nil
      pop(times)
    end
  end
  return jobs, messages
end

return WakeTimes
