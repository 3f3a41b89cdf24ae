---@meta

---@class evhost.RetryOptions
---@field times integer further attempts after the first
---@field backoff? number|string the first wait, which doubles; by default "1s"
---@field max_backoff? number|string the longest wait; by default "5m"

---@class evhost.JobOptions
---@field name string unique; the key of its history
---@field cron? string a cron expression; give one of `cron`, `every` and `at`
---@field every? number|string a duration, on multiples since the Unix epoch
---@field at? string|number one date-time, or a Unix time
---@field tz? string an IANA name; by default the local zone
---@field run? fun(run: evhost.Run): any, any fails by raising, or by returning `nil, message`
---@field command? string|table what `ev.exec` takes, or a string for `sh -c`
---@field timeout? number|string for each attempt
---@field retry? integer|evhost.RetryOptions
---@field overlap? "skip"|"queue"|"allow"|"replace" by default "skip"
---@field catch_up? "last"|"all"|"none" by default "last"
---@field max_late? number|string an occurrence later than this is missed
---@field jitter? number|string the longest delay; the job's name fixes its own
---@field isolate? boolean each attempt in a process of its own
---@field keep? integer records of history; by default 1000
---@field on_success? fun(run: evhost.Run)
---@field on_failure? fun(run: evhost.Run) after the last attempt

---@alias evhost.JobStatus "running"|"ok"|"failed"|"timeout"|"skipped"|"missed"|"interrupted"

---@class evhost.JobRecord
---@field job string
---@field status evhost.JobStatus
---@field due number Unix time of the occurrence, or of the first in a stretch
---@field last_due? number the last in a stretch
---@field count integer how many occurrences it stands for
---@field attempt integer from 1; 0 if nothing was started
---@field manual boolean
---@field started? number
---@field finished? number when it ended or, if it never started, was recorded
---@field error? string why it did not succeed
---@field output? string the end of what it logged

---@class evhost.Run
---@field name string the job's
---@field due number Unix time of the occurrence
---@field attempt integer from 1
---@field manual boolean
---@field state table saved as JSON, together with an `ok`
---@field status? evhost.JobStatus in hooks
---@field previous_status? evhost.JobStatus in hooks: how the run before this one ended
---@field error? string in hooks
---@field output? string in hooks
local Run = {}

---Writes to the log under the job's name, and to the run's stored output.
---@param ... any
function Run:log(...) end

---`due` in the job's zone, by default as `2027-03-28T03:00:00+02:00`.
---@param format? string as for `strftime`
---@return string
function Run:date(format) end

---@class evhost.Job
---@field name string
local Job = {}

---Asks for a manual run. Joining the task gives the run's final `evhost.JobRecord`.
---@return evhost.Task
function Job:trigger() end

---The Unix times of the next `count` starts. With no count, the first of them, or nil.
---@param count integer
---@param after? number a Unix time to start from, in place of now
---@return number[]
---@overload fun(self: evhost.Job): number?
function Job:next(count, after) end

---The job's records, newest first.
---@param count? integer at most so many
---@return evhost.JobRecord[]
function Job:history(count) end

---The name of the zone that its schedule is read in.
---@return string
function Job:zone() end

---Stops scheduling it, and frees its name. A run in progress goes on.
function Job:cancel() end

---False once it is cancelled, or has no occurrence left.
---@return boolean
function Job:active() end

---@return evhost.Job self
function Job:ref() end

---Lets the loop end although the job is scheduled.
---@return evhost.Job self
function Job:unref() end

---@class evhost.JobListener
---@field cancel fun(self: evhost.JobListener)
---@field active fun(self: evhost.JobListener): boolean

---@class evhost.Store
local Store = {}

---@param key string
---@return any value nil if there is none
function Store:get(key) end

---Returns once the value is on disk.
---@param key string
---@param value any what JSON can hold; nil deletes the key
---@return true
function Store:set(key, value) end

---@class evhost.Configuration
---@field state? string a path, a `postgres://` URL or "memory"; `--state` and $EVHOST_STATE win
---@field name? string the namespace; `--name` wins
---@field lease? number|string how long a silent host counts as alive in PostgreSQL; by default "10s"

---@class evhost
local ev = {}

---Declares a scheduled job.
---@param options evhost.JobOptions
---@return evhost.Job
function ev.job(options) end

---The jobs that have not been cancelled, by name.
---@return table<string, evhost.Job>
function ev.jobs() end

---Calls `fn` with the final record of every occurrence that this host deals with.
---@param fn fun(record: evhost.JobRecord)
---@return evhost.JobListener
function ev.on_job(fn) end

---Durable values under a name.
---@param name string
---@return evhost.Store
function ev.store(name) end

---Chooses the state. Call it before the script first waits.
---@param settings evhost.Configuration
function ev.configure(settings) end
