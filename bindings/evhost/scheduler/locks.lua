-- The `lock` of a run: of those that are ready, the oldest gets it, and keeps it until it ends.
local Batch = require "evhost.scheduler.batch"
local loading = require "evhost.scheduler.loading"
local queries = require "evhost.storage.queries"
local runs = require "evhost.scheduler.runs"

---Hands on the locks that runs have asked for, or given up.
---@param batch evhost.scheduler.Batch
return function(batch)
  local wanted, heirs = {}, {}
  for name in pairs(batch.lock_names) do
    wanted[#wanted + 1], batch.lock_names[name] = { lock = name }, nil
  end
  if wanted[1] then
    batch.db:guard(Batch.NAMED_LOCKS)
  end
  for _, first in ipairs(batch:fetch(queries.first_in_lock, wanted)) do
    if first.turn == 1 and loading.job(batch, first.job) then
      heirs[#heirs + 1] = first
    end
  end
  -- Whoever changes a waiting run needs the guard to commit, so these are still waiting.
  for _, run in ipairs(loading.runs(batch, queries.run, heirs)) do
    run.turn = 0
    runs.make_ready(batch, run, math.min(run.due, batch.now))
  end
end
