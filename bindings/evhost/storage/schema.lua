-- The tables of format 2, for both databases. Times and durations are microseconds, and a flag is
-- 1 or NULL. docs/state.md describes them for people who look inside.
local schema = {}

schema.FORMAT = 2

-- Each unfinished run is in an index that leads straight to it, so finding work never passes over
-- other runs. A query repeats the index's condition word for word, or SQLite would not use it.
schema.READY = "status = 'ready' AND in_overlap IS NULL"
schema.NOT_READY = "status <> 'ready' AND status <> 'running' AND in_overlap IS NULL"
schema.NOT_OK = "status <> 'ok'"

---Outputs above this size count towards a job's budget, and are cut to it when that is spent.
schema.SHORT_OUTPUT = 16384

-- {name} is the type of a user's UTF-8, {bytes} of any bytes, {id} of a key that we choose, and
-- {serial} of one that the database does. {busy} tunes a table whose rows keep changing.
local TABLES = [[
  CREATE TABLE evhost_namespaces (
    id {id} PRIMARY KEY, name {name} NOT NULL UNIQUE, forgotten_until bigint);

  CREATE TABLE evhost_hosts (
    id {id} PRIMARY KEY, namespace bigint NOT NULL, name {name} NOT NULL, pid bigint NOT NULL,
    machine {name} NOT NULL, script {bytes}, started bigint NOT NULL, is_service bigint,
    scheduling_since bigint, commits bigint NOT NULL, renewed bigint, lease_ends bigint,
    ended bigint, outcome text) {busy};
  CREATE INDEX evhost_hosts_by_end ON evhost_hosts (namespace, ended);

  CREATE TABLE evhost_jobs (
    id {id} PRIMARY KEY, namespace bigint NOT NULL, version bigint NOT NULL, cursor bigint,
    running bigint NOT NULL, unfinished bigint NOT NULL, ready bigint NOT NULL,
    overlapping bigint NOT NULL, next_ready bigint, wake bigint, records bigint NOT NULL,
    kept_ok bigint NOT NULL, kept_failed bigint NOT NULL, kept_skipped bigint NOT NULL,
    kept_retryable bigint NOT NULL, last_attempt bigint, previous text, recent text NOT NULL,
    name {name} NOT NULL, schedule text, zone text, jitter bigint NOT NULL, host bigint,
    trouble text, paused bigint, paused_until bigint, pause_reason {name}, done bigint,
    unreported bigint, rate_used bigint, limited bigint, has_state bigint, has_gaps bigint,
    has_details bigint, attempts bigint, failures bigint, time_spent bigint,
    UNIQUE (namespace, name)) {busy};
  CREATE INDEX evhost_jobs_by_wake ON evhost_jobs (namespace, wake) WHERE wake IS NOT NULL;
  CREATE INDEX evhost_jobs_done ON evhost_jobs (namespace, done) WHERE done IS NOT NULL;

  CREATE TABLE evhost_job_state (job {id} PRIMARY KEY, value {name} NOT NULL);
  CREATE TABLE evhost_gaps (
    job bigint, upto bigint, cursor bigint NOT NULL, is_open bigint, PRIMARY KEY (job, upto));
  CREATE TABLE evhost_boots (
    job bigint, service bigint, time bigint NOT NULL, PRIMARY KEY (job, service));

  CREATE TABLE evhost_runs (
    id {id} PRIMARY KEY, namespace bigint NOT NULL, job bigint NOT NULL, status text NOT NULL,
    source text NOT NULL, due bigint NOT NULL, ready bigint, since bigint NOT NULL,
    priority bigint NOT NULL, attempt bigint NOT NULL, host bigint NOT NULL, in_overlap bigint,
    started bigint, pinned bigint, mark text, retries bigint, rescues bigint, records bigint,
    used bigint, output_size bigint, has_steps bigint, has_callers bigint, awaited bigint,
    key {name}, unique_for bigint, successor bigint, lock {name}, turn bigint,
    payload {name}) {busy};
  CREATE INDEX evhost_runs_ready ON evhost_runs (job, host, priority DESC, ready, id)
    WHERE {READY};
  CREATE INDEX evhost_runs_not_ready ON evhost_runs (job, ready) WHERE {NOT_READY};
  CREATE INDEX evhost_runs_active ON evhost_runs (job, in_overlap)
    WHERE host <> 0 OR in_overlap = 1;
  CREATE INDEX evhost_runs_by_key ON evhost_runs (job, key) WHERE key IS NOT NULL;
  CREATE INDEX evhost_runs_by_lock ON evhost_runs (namespace, lock, turn, id)
    WHERE turn IS NOT NULL;

  CREATE TABLE evhost_history (
    run bigint NOT NULL, number bigint NOT NULL, namespace bigint NOT NULL, job bigint NOT NULL,
    kind text NOT NULL, status text NOT NULL, source text NOT NULL, due bigint NOT NULL,
    attempt bigint NOT NULL, started bigint, finished bigint NOT NULL, host_name {name},
    last_due bigint, count bigint, held_until bigint, output_size bigint, output_kept bigint,
    has_steps bigint, priority bigint, key {name}, unique_for bigint, lock {name}, error {bytes},
    payload {name}, result {name}, PRIMARY KEY (run, number));
  CREATE INDEX evhost_history_by_job ON evhost_history (job, kind, number);
  CREATE INDEX evhost_history_by_time ON evhost_history (namespace, finished, number, run);
  CREATE INDEX evhost_history_not_ok ON evhost_history (namespace, finished, number, run)
    WHERE {NOT_OK};
  CREATE INDEX evhost_history_by_key ON evhost_history (job, key, number) WHERE key IS NOT NULL;
  CREATE INDEX evhost_history_held ON evhost_history (namespace, held_until)
    WHERE held_until IS NOT NULL;
  CREATE INDEX evhost_history_long ON evhost_history (job, number) WHERE output_kept IS NOT NULL;

  CREATE TABLE evhost_output (
    run bigint, attempt bigint, position bigint, size bigint NOT NULL, content {bytes} NOT NULL,
    PRIMARY KEY (run, attempt, position));

  CREATE TABLE evhost_steps (
    run bigint, name {name}, job bigint NOT NULL, kind text NOT NULL, status text NOT NULL,
    position bigint, attempt bigint, started bigint, finished bigint, ready bigint, callee bigint,
    error {bytes}, value {name}, PRIMARY KEY (run, name));
  CREATE INDEX evhost_steps_by_callee ON evhost_steps (callee) WHERE callee IS NOT NULL;

  CREATE TABLE evhost_keys (
    job bigint, key {name}, run bigint NOT NULL, expires bigint NOT NULL, PRIMARY KEY (job, key));
  CREATE INDEX evhost_keys_by_end ON evhost_keys (expires);

  CREATE TABLE evhost_starts (
    job bigint NOT NULL, time bigint NOT NULL, run bigint NOT NULL) {busy};
  CREATE INDEX evhost_starts_by_time ON evhost_starts (job, time, run);

  CREATE TABLE evhost_limits (
    job bigint, name {name}, namespace bigint NOT NULL, most bigint NOT NULL, held bigint,
    waiting_since bigint, offered bigint, PRIMARY KEY (job, name)) {busy};
  CREATE INDEX evhost_limits_held ON evhost_limits (namespace, name) WHERE held IS NOT NULL;
  CREATE INDEX evhost_limits_awaited ON evhost_limits (namespace, name, waiting_since, job)
    WHERE waiting_since IS NOT NULL;

  CREATE TABLE evhost_notices (
    id {serial}, host bigint NOT NULL, job bigint, run bigint, step {name}) {busy};
  CREATE INDEX evhost_notices_by_host ON evhost_notices (host);

  CREATE TABLE evhost_inbox (
    id {serial}, namespace text NOT NULL, job text NOT NULL, payload text,
    run_at double precision, key text) {busy};
  CREATE INDEX evhost_inbox_by_job ON evhost_inbox (namespace, job, id);

  CREATE TABLE evhost_reports (
    host {id} PRIMARY KEY, namespace bigint NOT NULL, time bigint NOT NULL,
    report {bytes} NOT NULL);

  CREATE TABLE evhost_actions (
    id {serial}, namespace bigint NOT NULL, time bigint NOT NULL, who {name} NOT NULL,
    action text NOT NULL, job_name {name}, run bigint, detail {name});
  CREATE INDEX evhost_actions_by_id ON evhost_actions (namespace, id);

  CREATE TABLE evhost_values (
    namespace bigint, store {bytes}, key {bytes}, value {bytes} NOT NULL,
    PRIMARY KEY (namespace, store, key));
]]

---@param db evhost.storage.Database
function schema.create(db)
  for statement in TABLES:gmatch "%s*([^;]+);" do
    db:execute((statement:gsub("{([%u_]+)}", schema):gsub("{(%l+)}", db.words)))
  end
  db:finish_schema(schema.FORMAT)
end

return schema
