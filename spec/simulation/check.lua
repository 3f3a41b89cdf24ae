-- Holds what a simulated world has stored against what happened in it, by the guarantee.

local function read_records(world)
  return world.db:execute [[
    SELECT copied.*, name FROM copied JOIN evhost_jobs ON evhost_jobs.id = copied.job
    ORDER BY copied.job, number]]
end

-- Each attempt has one result, and it is `ok` only if the attempt said so.
local function check_attempts(world, records)
  local recorded = {}
  for _, record in ipairs(records) do
    local name = record.run .. " " .. record.attempt
    assert(not (record.started and recorded[name]), "two results: " .. name)
    assert(record.status ~= "ok" or world.oks[name], "an ok that nobody reported: " .. name)
    recorded[name] = recorded[name] or record.started
  end
  for _, run in ipairs(world.db:execute "SELECT id, attempt, started FROM evhost_runs") do
    recorded[run.id .. " " .. run.attempt] = recorded[run.id .. " " .. run.attempt] or run.started
  end
  for name, attempt in pairs(world.claims) do
    assert(recorded[attempt.id .. " " .. attempt.number], "no result: " .. name)
  end
end

local function check_occurrences(world, records, row)
  local period, covered = world.jobs[row.name].period, {}
  local runs = world.db:execute("SELECT due, source FROM evhost_runs WHERE job = " .. row.id)
  for _, list in ipairs { records, runs } do
    for _, record in ipairs(list) do
      if record.source == "schedule" and (record.job or row.id) == row.id then
        for due = record.due, record.last_due or record.due, period do
          covered[due] = true
        end
      end
    end
  end
  assert(
    row.cursor > world.declared + 5 * 3600e6 - 2 * period or row.name == "bill",
    "it has stopped"
  )
  for due = world.declared + period, row.cursor, period do
    assert(covered[due], ("lost: %s %d"):format(row.name, due))
  end
end

-- Each success of a job whose runs don't overlap has seen the state of the one before.
local function check_state(world, records, row)
  local count = 0
  for _, record in ipairs(records) do
    if record.job == row.id and record.status == "ok" then
      count = count + 1
      assert(tonumber(record.result) == count, "run.state is out of step: " .. row.name)
    end
  end
  local stored = world.db:execute("SELECT value FROM evhost_job_state WHERE job = " .. row.id)[1]
  assert(tonumber(stored and stored.value or 0) == count, "run.state has changed without an ok")
end

local function check_calls(world, records)
  local run_of = {}
  for _, record in ipairs(records) do
    if record.payload then
      assert(
        (run_of[record.payload] or record.run) == record.run,
        "applied twice: " .. record.payload
      )
      run_of[record.payload] = record.run
    end
    local sent = record.status == "ok" and world.sent[record.run]
    assert(not sent or record.result == sent, "a sent value was lost")
  end
  for token, id in pairs(world.acknowledged) do
    assert(run_of[token] == id, "an acknowledged run was lost: " .. token)
  end
  local value = world.db:execute("SELECT value FROM evhost_values")[1]
  local count, additions = tonumber(value and value.value or 0), world.additions
  assert(count >= additions.made, "a stored value was lost")
  assert(count <= additions.asked, "applied twice: a change that was said to have failed")
end

-- The counts in a job's row are what its runs and records add up to.
local function check_counts(world, row)
  local function count(name, condition)
    local sql = "SELECT count(*) AS count FROM evhost_%s WHERE job = %d AND %s"
    return world.db:execute(sql:format(name, row.id, condition))[1].count
  end
  for column, expected in pairs {
    unfinished = count("runs", "1 = 1"),
    running = count("runs", "status = 'running'"),
    ready = count("runs", "status = 'ready' AND in_overlap IS NULL"),
    overlapping = count("runs", "in_overlap = 1"),
    kept_ok = count("history", "kind = 'ok'"),
    kept_failed = count("history", "kind = 'failed'"),
    kept_skipped = count("history", "kind = 'skipped'"),
    kept_retryable = count("history", "kind = 'retryable'"),
  } do
    assert(
      row[column] == expected,
      ("%s of %s is %d, not %d"):format(column, row.name, row[column], expected)
    )
  end
end

-- Gives how many records there are of each status.
return function(world)
  local records, statuses = read_records(world), {}
  check_attempts(world, records)
  check_calls(world, records)
  for _, row in ipairs(world.db:execute "SELECT * FROM evhost_jobs") do
    check_counts(world, row)
    if world.jobs[row.name].period then
      check_occurrences(world, records, row)
    end
    if world.jobs[row.name].policy.is_exclusive then
      check_state(world, records, row)
    end
  end
  for _, record in ipairs(records) do
    statuses[record.status] = (statuses[record.status] or 0) + 1
  end
  return statuses
end
