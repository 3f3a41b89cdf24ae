-- A run's status, and the counts that its job keeps of runs. Every change of status comes here.
local rates = require "evhost.scheduler.rates"

local runs = {}

---@param batch evhost.scheduler.Batch
---@param run evhost.storage.Run
---@param status evhost.storage.RunStatus
---@param ready? integer when it became ready, or will
function runs.set_status(batch, run, status, ready)
  local row, before, is_apart = run.row, run.status, not run.in_overlap
  if before == "running" then
    row.running = row.running - 1
    if row.rate_used then
      rates.note_start(batch, run, batch.now)
    end
  elseif before == "ready" and is_apart then
    row.ready = row.ready - 1
  end
  run.status, run.ready, run.since = status, ready, batch.now
  if status == "running" then
    row.running = row.running + 1
  elseif status == "ended" then
    row.unfinished, row.overlapping = row.unfinished - 1, row.overlapping - (is_apart and 0 or 1)
  elseif status == "ready" and is_apart then
    row.ready = row.ready + 1
  elseif ready and is_apart then
    row.next_ready = math.min(row.next_ready or ready, ready)
  end
  batch:save_run(run)
end

---Has `overlap` apply to the run, from now until it ends.
---@param run evhost.storage.Run one that is new, or running
function runs.join_overlap(run)
  local row = run.row
  local open = row.open
  run.in_overlap, row.overlapping = 1, row.overlapping + 1
  if open then
    open[#open + 1] = run
  else
    row.open = { run }
  end
end

---Lets the run start when there is room, and it has its lock.
---@param batch evhost.scheduler.Batch
---@param run evhost.storage.Run
---@param since integer its place in the order
function runs.make_ready(batch, run, since)
  if run.lock and run.turn ~= 0 then
    run.turn, batch.lock_names[run.lock] = 1, true
    return runs.set_status(batch, run, "blocked")
  end
  runs.set_status(batch, run, "ready", since)
end

---@param batch evhost.scheduler.Batch
---@param run evhost.storage.Run
---@param time integer
function runs.ready_at(batch, run, time)
  if time > batch.now then
    return runs.set_status(batch, run, "delayed", time)
  end
  runs.make_ready(batch, run, batch.now)
end

---A run that still needs a status.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param source "schedule"|"manual"|"enqueued"
---@param due integer
---@param id? integer of a run that had ended
---@return evhost.storage.Run
function runs.add(batch, job, source, due, id)
  local row, seen = job.row, batch.seen_runs
  -- stylua: ignore
  local run = {
    id = id or batch.db:next_id "run", job = row.id, row = row, status = "blocked", source = source,
    due = due, since = batch.now, priority = 0, attempt = 0, host = 0, is_new = true,
  }
  row.unfinished, batch.declared.runs[run.id], seen[#seen + 1] = row.unfinished + 1, run, run
  if row.done then
    row.done = nil
    batch:save_job(row)
  end
  batch:save_run(run)
  return run
end

---Keeps the run for this host, where somebody is waiting for it.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param run evhost.storage.Run
function runs.pin(batch, job, run)
  run.host, run.pinned, batch.declared.pinning[job] = batch.host, 1, true
end

---@param batch evhost.scheduler.Batch
---@param run evhost.storage.Run one that is not running
function runs.unpin(batch, run)
  run.host, run.pinned = 0, nil
  batch:save_run(run)
end

---Has this host hear of the run's end.
---@param batch evhost.scheduler.Batch
---@param run evhost.storage.Run
function runs.await(batch, run)
  local awaited = run.awaited
  run.awaited = awaited and awaited ~= batch.host and -1 or batch.host
  if run.awaited ~= awaited then
    batch:save_run(run)
  end
end

return runs
