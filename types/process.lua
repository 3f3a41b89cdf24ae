---@meta

---@class evhost.FileOption
---@field file string
---@field append? boolean for output

---One program and its arguments, or for `ev.exec` a list of those as a pipeline. There is no shell.
---@class evhost.Command
---@field [integer] string|number|evhost.Command
---@field cwd? string
---@field env? table<string, string|number|false> added to ours; false removes a variable
---@field user? string only root can name another
---@field ok_codes? integer[] exit statuses besides 0 that count as success
---@field progress? boolean a CR also ends a line for a line function
---@field clear_env? boolean pass on none of our variables; the default for another user
---@field stdin? string|evhost.FileOption|file*|false text, or where to read; false is nothing
---@field stdout? fun(line: string)|evhost.FileOption|file*|false false discards it
---@field stderr? fun(line: string)|evhost.FileOption|file*|false|"stdout"
---@field timeout? evhost.Duration
---@field kill_after? evhost.Duration from SIGTERM to SIGKILL; 2 s by default
---@field check? boolean `ev.exec` only: false returns a failure and does not raise it
---@field leave_running? boolean `ev.exec` only: what it leaves in the background outlives a job's run
---@field limit? number `ev.exec` only: bytes captured from each output; 256 MiB by default

---@class evhost.ProcessResult
---@field code integer the exit status, or 128 plus the signal's number
---@field signal? string such as "SIGKILL"
---@field timed_out? true

---@class evhost.ExecResult: evhost.ProcessResult
---@field stdout string empty if it went elsewhere
---@field stderr string

---A running child. `cancel` ends its process group; `<close>` also closes its streams.
---@class evhost.Process: evhost.Handle
---@field pid integer
---@field stdin evhost.Stream nil if the option of that name was given
---@field stdout evhost.Stream the same
---@field stderr evhost.Stream the same
---@field channel evhost.Stream internal
local Process = {}

---Waits until it has exited. Its output must be read meanwhile, or it may never.
---@return evhost.ProcessResult
function Process:wait() end

---Signals its whole process group.
---@param signal? evhost.Signal SIGTERM by default
---@return true? sent
---@return string? message
---@return string? code
function Process:kill(signal) end

---@class evhost
local ev = {}

---Runs a command to its end, and captures its output. A failure raises, unless `check` is false.
---@param command evhost.Command
---@return evhost.ExecResult result with `check = false`, nil if it could not be run
---@return string? message
---@return string? code
function ev.exec(command) end

---Starts a program, and returns at once.
---@param command evhost.Command
---@return evhost.Process? process
---@return string? message
---@return string? code
function ev.process(command) end

---What one of a child's fds is joined to: false is the null device, and a stream is handed over.
---@alias evhost.Joint "pipe"|"stdout"|false|evhost.FileOption|evhost.Fd

---Internal: a command that has been checked.
---@class evhost.ProcessRequest
---@field argv? string[]
---@field program? string `argv[1]` by default
---@field env? string[] each "NAME=value", or "NAME" to remove it
---@field clear_env? boolean
---@field cwd? string
---@field uid? integer
---@field groups? integer[] the primary one first
---@field stdin? evhost.Joint
---@field stdout? evhost.Joint
---@field stderr? evhost.Joint
---@field channel? "pipe" a socket pair, which the child has as fd 3
---@field timeout? evhost.Duration
---@field kill_after? evhost.Duration
---@field is_kept? boolean its group can be ended after its exit, until it is released

---@class evhost.Internal
local internal = {}

---@param request evhost.ProcessRequest
---@return evhost.Process? process
---@return string? message
---@return string? code
function internal.start_process(request) end

---Lets what a kept process has left running live on, once it has exited.
---@param process evhost.Process
---@param for_good? boolean also beyond the end of a job's run
function internal.release_process(process, for_good) end
