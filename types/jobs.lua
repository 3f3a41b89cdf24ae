---@meta

---@class evhost.RetryOptions
---@field times integer further attempts after the first
---@field backoff? number|string the first wait, which doubles; by default "1s"
---@field max_backoff? number|string the longest wait; by default "5m"

---@class evhost.RateOptions
---@field limit integer most starts
---@field per number|string in any such period

---@class evhost.EnqueueOptions
---@field after? number|string not before this long from now
---@field at? number|string not before this Unix time or date-time
---@field priority? integer higher starts first; by default 0
---@field key? string unique among the job's unfinished runs
---@field unique_for? number|string how long the key stays taken after its run has ended
---@field replace? boolean with `key`: give the waiting run this time and payload
---@field lock? string runs that name the same lock go one at a time

---@class evhost.CallOptions: evhost.EnqueueOptions
---@field wait? boolean false to get the run's id at once, and let it go

---@class evhost.JobOptions
---@field name string unique; the key of its history
---@field cron? string a cron expression; give at most one of `cron`, `every` and `at`
---@field every? number|string a duration, on multiples since the Unix epoch
---@field at? string|number one date-time, or a Unix time
---@field tz? string an IANA name; by default the local zone
---@field run? fun(run: evhost.Run): any, any fails by raising, or by returning `nil, message`
---@field command? string|table what `ev.exec` takes, or a string for `sh -c`
---@field timeout? number|string for each attempt
---@field retry? integer|evhost.RetryOptions
---@field overlap? "skip"|"wait"|"queue"|"allow"|"replace" by default "skip"
---@field catch_up? "last"|"all"|"none" by default "last"
---@field max_late? number|string an occurrence later than this is missed
---@field jitter? number|string the longest delay; the job's name fixes its own
---@field isolate? boolean each attempt in a process of its own
---@field keep? integer|string records of each kind, or a duration; by default 1000
---@field concurrency? integer most runs at once, over all hosts
---@field rate? evhost.RateOptions
---@field locks? table<string, integer> named limits that jobs share
---@field hosts? string|string[] which hosts run it; "*" makes it a separate job on each
---@field rescue? integer free restarts of an attempt that a crash or a shutdown cut short
---@field ok_codes? integer[] exit statuses of `command` that count as success
---@field on_success? fun(run: evhost.Run)
---@field on_failure? fun(run: evhost.Run) after the last attempt

---@alias evhost.JobStatus "running"|"ok"|"failed"|"timeout"|"skipped"|"missed"|"interrupted"|"cancelled"|"snoozed"|"suspended"|"waiting"

---@class evhost.JobRecord
---@field job string
---@field id integer its run's
---@field status evhost.JobStatus
---@field due number Unix time of the occurrence, or of the first in a stretch
---@field last_due? number the last in a stretch
---@field count integer how many occurrences it stands for
---@field attempt integer from 1; 0 if nothing was started
---@field manual boolean
---@field started? number
---@field finished? number when it ended or, if it never started, was recorded
---@field error? string why it did not succeed
---@field output? string what it logged
---@field host? string
---@field key? string
---@field payload any
---@field result any

---@class evhost.RunStep
---@field name string
---@field kind "step"|"sleep"|"receive"|"call"
---@field status "waiting"|"ok"|"failed"|"timeout"
---@field started? number
---@field finished? number
---@field ready? number its deadline
---@field callee? integer the id of the run that it called
---@field error? string
---@field value any

---@class evhost.RunInfo
---@field id integer
---@field job string
---@field status evhost.JobStatus
---@field due number
---@field ready? number when it could start, or can
---@field attempt integer the one under way, or else the last; 0 before the first
---@field key? string
---@field payload any
---@field steps evhost.RunStep[]
---@field result any
---@field error? string

---@class evhost.Run
---@field name string the job's
---@field id integer the same for all its attempts
---@field payload any what it was enqueued with
---@field result any set it to give the run a result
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

---Calls `fn(...)` and saves its first result. Later passes and attempts get that result instead.
---@param name string
---@param fn fun(...): any, any
---@param ... any
---@return any result as JSON gives it back
function Run:step(name, fn, ...) end

---A sleep that holds no memory, and survives restarts.
---@param name string
---@param duration number|string
function Run:sleep(name, duration) end

---The value that `job:send` gives under this name, or nil after the timeout.
---@param name string
---@param timeout? number|string
---@return any
function Run:receive(name, timeout) end

---Enqueues a run of `job` exactly once, and returns its result or raises its error.
---@param name string
---@param job evhost.Job|string
---@param payload? any
---@param options? evhost.CallOptions
---@return any
function Run:call(name, job, payload, options) end

---Ends the run as failed, with no more retries. It does not return.
---@param message any
function Run:fail(message) end

---Ends the attempt, and tries again later at no cost in retries. It does not return.
---@param duration number|string
function Run:snooze(duration) end

---@class evhost.Job
---@field name string
local Job = {}

---Asks for a manual run. Joining the task gives the run's final `evhost.JobRecord`.
---@param payload? any
---@return evhost.Task
function Job:trigger(payload) end

---Adds a run, and waits until it is on disk.
---@param payload? any what JSON can hold
---@param options? evhost.EnqueueOptions
---@return integer id
---@return boolean is_new false if another run had the key
function Job:enqueue(payload, options) end

---Adds a run for each payload: all of them, or none.
---@param payloads any[]
---@param options? evhost.EnqueueOptions without `key`
---@return integer[] ids
function Job:enqueue_all(payloads, options) end

---@param ref integer|string a run's id, or its key
---@return evhost.RunInfo?
function Job:get(ref) end

---Waits for a run's final record, on whichever host it runs.
---@param ref integer|string
---@return evhost.JobRecord?
---@return "gone"?
function Job:wait(ref) end

---Ends a run as `cancelled`, with no retry.
---@param ref integer|string
---@return boolean false if it had ended
function Job:cancel_run(ref) end

---Lets a failed or cancelled run go on, with its saved steps up to `from`.
---@param id integer
---@param options? { from: string? }
---@return true
function Job:retry(id, options) end

---Gives a run a value for `run:receive`.
---@param ref integer|string
---@param name string
---@param value any
---@return boolean false if the run has ended, or the name has a value or has timed out
function Job:send(ref, name, value) end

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

---Stores `fn(old)`, atomically over all hosts. `fn` may be called again.
---@param key string
---@param fn fun(old: any): any
---@return any new
function Store:update(key, fn) end

---The keys that begin with `prefix`, in the order of their bytes.
---@param prefix? string
---@return fun(): string?
function Store:keys(prefix) end

---@class evhost.Configuration
---@field state? string a path, a `postgres://` URL or "memory"; `--state` and $EVHOST_STATE win
---@field name? string the namespace; `--name` wins
---@field lease? number|string how long a silent host counts as alive in PostgreSQL; by default "10s"

---@class evhost
local ev = {}

---Declares a job.
---@param options evhost.JobOptions
---@return evhost.Job
function ev.job(options) end

---As `job:enqueue`, for a job that this or another script of the namespace declares.
---@param name string
---@param payload? any
---@param options? evhost.EnqueueOptions
---@return integer id
---@return boolean is_new
function ev.enqueue(name, payload, options) end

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
