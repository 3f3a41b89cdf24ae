-- The guarantee of docs/state.md under random faults. $SIMULATIONS sets how many seeds are tried.
local World = require "spec.simulation.world"
local check = require "spec.simulation.check"
local postgres = require "spec.support.postgres"
local shell = require "spec.support.shell"

local SEEDS = tonumber(os.getenv "SIMULATIONS") or 12

local function simulate(seed, place)
  local world <close> = World.new(place or shell.folder() .. "/state.db", seed)
  world:live(400)
  world:calm_down()
  return check(world)
end

describe("simulated hosts #slow", function()
  for seed = 1, SEEDS do
    it("keep the guarantee on SQLite, with seed " .. seed, function()
      local statuses = simulate(seed)
      assert.is_true(statuses.ok > 50 and statuses.failed > 0 and statuses.interrupted > 0)
    end)
  end

  for seed = 1, SEEDS // 10 do
    it("keep the guarantee on PostgreSQL, with seed " .. seed, function()
      assert.is_true(simulate(seed, postgres.shared():database()).ok > 50)
    end)
  end
end)

describe("the simulation #slow", function()
  -- What it reports of the first seed that fails, while a function is replaced.
  local function finding(module, name, replace)
    local real = require(module)[name]
    require(module)[name] = replace(real)
    local passed, problem = true, nil
    for seed = 2, 80, 2 do
      passed, problem = pcall(simulate, seed)
      if not passed then
        break
      end
    end
    require(module)[name] = real
    return not passed and problem or "nothing"
  end

  it("finds a cursor that follows the clock back", function()
    local problem = finding("evhost.scheduler.gaps", "account", function()
      return function(batch, job)
        job.row.cursor = batch.now
        batch:save_progress(job.row)
        return batch.now + 1
      end
    end)
    assert.is_truthy(problem:find "started twice" or problem:find "invented", problem)
  end)

  it("finds a commit in doubt that is repeated by a host that was taken for dead", function()
    local problem = finding("evhost.scheduler.transaction", "resolve", function(resolve)
      return function(scheduler)
        local own =
          scheduler.db:one(require("evhost.storage.queries").lock_host, scheduler.hosts.me)
        scheduler.batch.number = own and not own.ended and scheduler.batch.number or -1
        return resolve(scheduler)
      end
    end)
    assert.matches("twice", problem)
  end)
end)
