-- Every query that changes the state, and those that the scheduler reads with, for both databases.
-- A query is written for one row of parameters, and is run for a list of them: `:name` is the row's
-- field. $namespace is this namespace's id, and {words} differ between the databases.
local schema = require "evhost.storage.schema"

local READY, NOT_READY = schema.READY, schema.NOT_READY

local queries = {}

---@param into string the table
---@param columns string which the row has fields for
---@param has_namespace? boolean
---@return string
local function insert(into, columns, has_namespace)
  local values = columns:gsub("[%l_]+", ":%0") .. (has_namespace and ", $namespace" or "")
  columns = columns .. (has_namespace and ", namespace" or "")
  return ("INSERT {or fail} INTO %s (%s) VALUES (%s)"):format(into, columns, values)
end

---@param target string the table
---@param columns string
---@param condition string
---@return string
local function update(target, columns, condition)
  local changes = columns:gsub("[%l_]+", "%0 = :%0")
  return ("UPDATE {or fail} %s SET %s WHERE %s"):format(target, changes, condition)
end

---@param key string
---@param columns string
---@return string
local function or_update(key, columns)
  local changes = columns:gsub("[%l_]+", "%0 = excluded.%0")
  return (" ON CONFLICT (%s) DO UPDATE SET %s"):format(key, changes)
end

-- Namespaces

queries.namespaces = "SELECT id, name FROM evhost_namespaces"
queries.find_namespace = queries.namespaces .. " WHERE name = :name"
queries.namespace = "SELECT name, forgotten_until FROM evhost_namespaces WHERE id = :id"
queries.add_namespace = insert("evhost_namespaces", "id, name")
queries.forget_until = [[UPDATE evhost_namespaces SET forgotten_until = :time
  WHERE id = $namespace AND (forgotten_until IS NULL OR forgotten_until < :time)]]

-- Hosts

local HOST = [[id, name, pid, machine, script, started, is_service, scheduling_since, commits,
  renewed, lease_ends, ended, outcome]]

queries.hosts = "SELECT " .. HOST .. " FROM evhost_hosts WHERE namespace = $namespace"
queries.live_hosts = queries.hosts .. " AND ended IS NULL"
queries.lock_host = "SELECT commits, ended FROM evhost_hosts WHERE id = :id {lock}"
queries.lock_dead_host = [[SELECT id FROM evhost_hosts
  WHERE id = :id AND ended IS NULL AND coalesce(lease_ends, 0) <= :time {lock or skip}]]
queries.add_host = insert("evhost_hosts", HOST, true)
queries.update_host =
  update("evhost_hosts", "is_service, scheduling_since, commits, renewed, lease_ends", "id = :id")
queries.end_host = update("evhost_hosts", "ended, outcome", "id = :id AND ended IS NULL")
queries.delete_host = "DELETE FROM evhost_hosts WHERE id = :id"
queries.declaring_hosts = "SELECT DISTINCT host FROM evhost_jobs WHERE namespace = $namespace"

queries.add_notice = insert("evhost_notices", "host, job, run, step")
queries.notices = [[SELECT id, run, step, (SELECT name FROM evhost_jobs WHERE id = n.job) AS name
  FROM evhost_notices AS n WHERE host = :id]]
queries.delete_notice = "DELETE FROM evhost_notices WHERE id = :id"
queries.delete_notices = "DELETE FROM evhost_notices WHERE host = :id"

-- Jobs. Their columns are in two groups, as each run changes only the first.

local PROGRESS = [[version, cursor, running, unfinished, ready, overlapping, next_ready, wake,
  records, kept_ok, kept_failed, kept_skipped, kept_retryable, last_attempt, previous, recent,
  attempts, failures, time_spent]]
local SETTINGS = [[schedule, zone, jitter, host, trouble, paused, paused_until, pause_reason, done,
  unreported, rate_used, limited, has_state, has_gaps, has_details]]
local JOB = "id, name, " .. PROGRESS .. ", " .. SETTINGS
local OF_NAMESPACE = " FROM evhost_jobs WHERE namespace = $namespace"

queries.jobs = "SELECT " .. JOB .. OF_NAMESPACE
queries.job = "SELECT " .. JOB .. " FROM evhost_jobs WHERE id = :id"
queries.job_named = queries.jobs .. " AND name = :name"
queries.job_name = "SELECT id, name FROM evhost_jobs WHERE id = :id"
queries.job_id = "SELECT id, name" .. OF_NAMESPACE .. " AND name = :name"
queries.lock_job = "SELECT id, version FROM evhost_jobs WHERE id = :id {lock}"
queries.lock_free_job = "SELECT id, version FROM evhost_jobs WHERE id = :id {lock or skip}"
queries.add_job = insert("evhost_jobs", JOB, true)
queries.update_progress = update("evhost_jobs", PROGRESS, "id = :id")
queries.update_job = update("evhost_jobs", PROGRESS .. ", " .. SETTINGS, "id = :id")

queries.waking_jobs = "SELECT name, version, wake" .. OF_NAMESPACE .. " AND wake <= :time"
queries.unsettled_jobs = "SELECT name"
  .. OF_NAMESPACE
  .. [[ AND (unfinished > 0 OR host NOT IN (
  SELECT id FROM evhost_hosts WHERE namespace = $namespace AND ended IS NULL))]]
queries.undeclared_jobs = queries.jobs
  .. [[ AND done IS NULL
  AND (unfinished > 0 OR schedule LIKE 'at %') AND coalesce(host, 0) NOT IN (
  SELECT id FROM evhost_hosts WHERE namespace = $namespace AND ended IS NULL)]]
queries.old_done_jobs = "SELECT name" .. OF_NAMESPACE .. " AND done < :time LIMIT :count"
queries.surplus_done_jobs = "SELECT name"
  .. OF_NAMESPACE
  .. [[ AND done < (
    SELECT done FROM evhost_jobs WHERE namespace = $namespace AND done IS NOT NULL
    ORDER BY done DESC LIMIT 1 OFFSET :most)
  AND trouble IS NULL AND coalesce(previous, 'ok') = 'ok' ORDER BY done LIMIT :count]]

queries.delete_job = { "DELETE FROM evhost_jobs WHERE id = :id" }
for name in ("job_state gaps boots keys starts limits"):gmatch "%S+" do
  table.insert(queries.delete_job, ("DELETE FROM evhost_%s WHERE job = :id"):format(name))
end

queries.job_state = "SELECT job, value FROM evhost_job_state WHERE job = :id"
queries.save_job_state = insert("evhost_job_state", "job, value") .. or_update("job", "value")

queries.next_gap = [[SELECT job, upto, cursor, is_open FROM evhost_gaps
  WHERE job = :id AND upto > :time AND cursor < upto ORDER BY cursor LIMIT 1]]
queries.save_gap = insert("evhost_gaps", "job, upto, cursor, is_open")
  .. or_update("job, upto", "cursor, is_open")
queries.delete_gaps = "DELETE FROM evhost_gaps WHERE job = :id"
queries.prune_gaps = [[DELETE FROM evhost_gaps WHERE job = :job AND upto < (
  SELECT upto FROM evhost_gaps WHERE job = :job ORDER BY upto DESC LIMIT 1 OFFSET 31)]]

queries.boot = "SELECT time FROM evhost_boots WHERE job = :job AND service = :service"
queries.add_boot = insert("evhost_boots", "job, service, time")
queries.prune_boots = [[DELETE FROM evhost_boots WHERE job = :job AND service <> :service
  AND time < (SELECT time FROM evhost_boots
    WHERE job = :job ORDER BY time DESC LIMIT 1 OFFSET 255)]]

-- Unfinished runs

local CHANGING = [[status, ready, since, attempt, host, in_overlap, started, pinned, mark, retries,
  rescues, records, used, output_size, has_steps, has_callers, awaited, successor, turn]]
local RUN = "id, job, source, due, priority, key, unique_for, lock, payload, " .. CHANGING
local RUNS = "SELECT " .. RUN .. " FROM evhost_runs WHERE "

queries.run = RUNS .. "id = :id"
queries.add_run = insert("evhost_runs", RUN, true)
queries.update_run = update("evhost_runs", CHANGING, "id = :id")
queries.claim_run =
  update("evhost_runs", "status, ready, since, attempt, host, in_overlap, started", "id = :id")
queries.replace_run = update("evhost_runs", "due, priority, unique_for, payload", "id = :id")
queries.delete_run = "DELETE FROM evhost_runs WHERE id = :id"

queries.ready_runs = RUNS
  .. READY
  .. " AND job = :job AND host = :host ORDER BY priority DESC, ready, id LIMIT :count"
queries.due_runs = RUNS
  .. NOT_READY
  .. " AND job = :id AND ready <= :time ORDER BY ready LIMIT :count"
queries.next_ready = "SELECT job, ready FROM evhost_runs WHERE "
  .. NOT_READY
  .. " AND job = :id AND ready > :time ORDER BY ready LIMIT 1"
queries.overlapping_runs = RUNS .. "job = :id AND in_overlap = 1"
queries.hosted_runs = RUNS .. "job = :id AND in_overlap IS NULL AND host <> 0"
queries.runs_with_key = RUNS .. "job = :job AND key = :key"
queries.future_retries = RUNS
  .. NOT_READY
  .. " AND job = :id AND ready > :time AND since > :time AND status = 'retrying'"
queries.waiting_occurrences = ("%s%s AND %s UNION ALL %s%s AND %s"):format(
  RUNS,
  READY,
  "job = :id AND source <> 'enqueued'",
  RUNS,
  NOT_READY,
  "job = :id AND source <> 'enqueued'"
)
queries.first_in_lock = [[SELECT id, job, turn FROM evhost_runs
  WHERE namespace = $namespace AND lock = :lock AND turn IS NOT NULL ORDER BY turn, id LIMIT 1]]

queries.kept_key = "SELECT job, key, run, expires FROM evhost_keys WHERE job = :job AND key = :key"
queries.keep_key = insert("evhost_keys", "job, key, run, expires")
  .. or_update("job, key", "run, expires")
queries.expired_keys =
  "SELECT job, key, expires FROM evhost_keys WHERE expires < :time LIMIT :count"
queries.delete_key =
  "DELETE FROM evhost_keys WHERE job = :job AND key = :key AND expires = :expires"

-- History

local RECORD = [[run, number, job, kind, status, source, due, attempt, started, finished, host_name,
  last_due, count, held_until, output_size, output_kept, has_steps, priority, key, unique_for, lock,
  error, payload, result]]
local RECORDS = "SELECT " .. RECORD .. " FROM evhost_history WHERE "
local OF_KIND = "job = :job AND kind = :kind"
local DETAILS = " RETURNING run, job, kind, attempt, output_size, has_steps"

queries.RECORDS = RECORDS
queries.add_record = insert("evhost_history", RECORD, true)
queries.update_record =
  update("evhost_history", "kind, held_until, has_steps", "run = :run AND number = :number")
queries.close_records =
  "UPDATE evhost_history SET kind = 'failed' WHERE run = :id AND kind = 'open'"
queries.records_of_run = RECORDS .. "run = :id ORDER BY number"
queries.last_record = RECORDS .. "run = :id ORDER BY number DESC LIMIT 1"
queries.last_record_with_key = RECORDS .. "job = :job AND key = :key ORDER BY number DESC LIMIT 1"
queries.records_of_kind = RECORDS .. OF_KIND .. " ORDER BY number LIMIT :count"
queries.record_of_occurrence = [[SELECT run FROM evhost_history
  WHERE job = :job AND due = :due AND source = 'schedule' AND status <> 'missed' LIMIT 1]]
queries.expired_records = [[SELECT run, number, status, source, kind, has_steps,
    (SELECT name FROM evhost_jobs WHERE id = h.job) AS name
  FROM evhost_history AS h WHERE namespace = $namespace AND held_until < :time LIMIT :count]]

queries.prune_oldest = ([[DELETE FROM evhost_history WHERE %s AND number <= (
  SELECT number FROM evhost_history WHERE %s ORDER BY number LIMIT 1 OFFSET :count - 1)]]):format(
  OF_KIND,
  OF_KIND
)
queries.prune_oldest_with_details = queries.prune_oldest .. DETAILS
queries.prune_before = ([[DELETE FROM evhost_history WHERE %s AND number < coalesce((
  SELECT number FROM evhost_history WHERE %s AND finished >= :time ORDER BY number LIMIT 1),
  :number + 1) AND number <> :last_attempt]]):format(OF_KIND, OF_KIND) .. DETAILS
queries.prune_attempts = "DELETE FROM evhost_history WHERE run = :id AND attempt <= :attempt"
  .. DETAILS
queries.delete_record = "DELETE FROM evhost_history WHERE run = :run AND number = :number"
  .. DETAILS
queries.delete_history = "DELETE FROM evhost_history WHERE job = :id" .. DETAILS

-- Output

local OF_ATTEMPT = " FROM evhost_output WHERE run = :run AND attempt = :attempt"

queries.add_output = insert("evhost_output", "run, attempt, position, size, content")
queries.output = "SELECT run, attempt, position, content" .. OF_ATTEMPT .. " ORDER BY position"
queries.delete_output = "DELETE" .. OF_ATTEMPT
queries.cut_output = "DELETE"
  .. OF_ATTEMPT
  .. " AND position >= :position AND position < :upto AND position + size <= :upto"
queries.long_outputs = [[SELECT run, number, attempt, status, output_size, output_kept
  FROM evhost_history WHERE job = :id AND output_kept IS NOT NULL ORDER BY number DESC]]
queries.note_short_output =
  "UPDATE evhost_history SET output_kept = NULL WHERE run = :run AND number = :number"

-- Steps

local OUTCOME = "kind, status, position, attempt, started, finished, ready, callee, error, value"
local STEPS = "SELECT run, name, job, " .. OUTCOME .. " FROM evhost_steps WHERE "

queries.step = STEPS .. "run = :run AND name = :name"
queries.steps = STEPS .. "run = :id"
queries.count_steps = [[SELECT max(run) AS run, count(*) AS count,
  count(CASE WHEN status = 'waiting' THEN 1 END) AS waiting FROM evhost_steps WHERE run = :id]]
queries.calls_of = STEPS .. "callee = :run"
queries.save_step = insert("evhost_steps", "run, name, job, " .. OUTCOME)
  .. or_update("run, name", OUTCOME)
queries.delete_step = "DELETE FROM evhost_steps WHERE run = :run AND name = :name"
queries.delete_steps = "DELETE FROM evhost_steps WHERE run = :run"

-- Rates and named limits

queries.add_start = insert("evhost_starts", "job, time, run")
queries.correct_start =
  "UPDATE evhost_starts SET time = :started WHERE job = :job AND time = :time AND run = :run"
queries.clamp_starts =
  "UPDATE evhost_starts SET time = :time WHERE job = :id AND time > :time AND time < :upto"
queries.expire_starts = "DELETE FROM evhost_starts WHERE job = :id AND time <= :time RETURNING run"
queries.first_start = "SELECT time FROM evhost_starts WHERE job = :id ORDER BY time LIMIT 1"

local OF_LIMIT = " FROM evhost_limits WHERE namespace = $namespace AND name = :name"

local STRANDED = [[(SELECT count(*) FROM evhost_runs AS r
  WHERE r.job = evhost_limits.job AND r.host <> 0 AND r.status = 'running' AND NOT EXISTS (
    SELECT 1 FROM evhost_hosts AS h WHERE h.id = r.host AND h.ended IS NULL)
    AND r.host <> :host) AS stranded]]

queries.limit_holders = "SELECT job, held, " .. STRANDED .. OF_LIMIT .. " AND held IS NOT NULL"
queries.limit_waiters = "SELECT job, name, most, waiting_since, offered"
  .. OF_LIMIT
  .. " AND waiting_since IS NOT NULL ORDER BY waiting_since, job LIMIT :count"
queries.add_limit = insert("evhost_limits", "job, name, most, held, waiting_since", true)
queries.update_waiter =
  update("evhost_limits", "waiting_since, offered", "job = :job AND name = :name")
queries.delete_limits = "DELETE FROM evhost_limits WHERE job = :id RETURNING name"

-- The inbox. The jobs that it has rows for are found by skipping from one name to the next.

local IN_INBOX = " FROM evhost_inbox WHERE namespace = :namespace_text"

queries.inbox_jobs = ([[WITH RECURSIVE names (job) AS (
    SELECT min(job)%s
    UNION ALL SELECT (SELECT min(job)%s AND job > names.job) FROM names WHERE job IS NOT NULL)
  SELECT job AS name FROM names WHERE job IS NOT NULL]]):format(IN_INBOX, IN_INBOX)
local INBOX_ROW = [[SELECT id, CAST(run_at AS text) AS run_at, CAST(key AS text) AS key,
  substr(CAST(payload AS text), 1, CAST(:size AS integer)) AS payload]]
queries.inbox_rows = INBOX_ROW .. IN_INBOX .. " AND job = :job_text ORDER BY id LIMIT :count"
queries.delete_inbox_row = "DELETE FROM evhost_inbox WHERE id = :id"

-- Values

local VALUE = " FROM evhost_values WHERE namespace = $namespace AND store = :store AND key = :item"

queries.value = "SELECT store, key AS item, value AS content" .. VALUE
queries.delete_value = "DELETE" .. VALUE
queries.save_value = [[INSERT INTO evhost_values (namespace, store, key, value)
  VALUES ($namespace, :store, :item, :content)]] .. or_update("namespace, store, key", "value")
queries.value_keys = [[SELECT key AS item FROM evhost_values
  WHERE namespace = $namespace AND store = :store AND key >= :item ORDER BY key LIMIT :count]]

return queries
