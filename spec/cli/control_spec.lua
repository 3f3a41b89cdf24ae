-- The queries under the commands and the dashboard, where no command shows all that they do.
local column = require("spec.support.commands").column
local control = require "evhost.control"
local postgres = require "spec.support.postgres"
local shell = require "spec.support.shell"
local states = require "spec.support.state"
local storage = require "evhost.storage"

local function call(state, name, request)
  return control.call(storage.locate { state = state.place, name = state.name }, name, request)
end

local function ask(...)
  return assert(call(...))
end

local function every_page(state, request)
  local found = {}
  repeat
    local page = ask(state, "runs", request)
    table.move(page.runs, 1, #page.runs, #found + 1, found)
    request.cursor = page.cursor
  until not page.cursor
  return found
end

local HISTORY = [[
  local function work(run)
    if run.payload % 100 == 0 then run:log "A Needle" end
    if run.payload % 7 == 0 then run:fail "it broke" end
  end
  local orders = {}
  for i = 1, 700 do orders[i] = i end
  for _, name in ipairs { "a", "b" } do
    local job = ev.job { name = name, keep = 1000, concurrency = 700, run = work }
    local ids = job:enqueue_all(orders)
    job:wait(ids[#ids])
  end
  ev.job { name = "hourly", every = "1h", run = nothing }
  ev.job { name = "often", every = "1m", run = nothing }
  local long = ev.job { name = "long", run = function(run)
    for _ = 1, run.payload do run:log(("€"):rep(33333)) end
  end }
  long:wait((long:enqueue(6)))
  long:wait((long:enqueue(100)))]]

for _, kind in ipairs { "sqlite", "postgres" } do
  describe("a history on " .. kind, function()
    local state

    setup(function()
      state = states[kind]()
      state:output(HISTORY)
    end)

    it("is searched in pages that leave out nothing, and repeat nothing", function()
      local all = every_page(state, { limit = 1000 })
      local middle = all[#all // 3].finished
      local function fits(run, filter)
        local payload = tonumber(run.payload)
        return (filter.job or run.job) == run.job
          and (filter.status or run.status) == run.status
          and (not filter.text or payload and payload % 100 == 0 and run.job ~= "long")
          and run.finished >= (filter.since or 0)
          and run.finished < (filter.before or math.huge)
      end
      for _, job in ipairs { false, "a", "b" } do
        for _, filter in ipairs {
          { status = "failed" },
          { status = "ok", since = middle },
          { before = middle },
          { text = "a needle" },
          { text = "NEEDLE", status = "failed" },
        } do
          filter.job, filter.limit = job or nil, filter.text and 3 or 97
          local expected = {}
          for _, run in ipairs(all) do
            expected[#expected + 1] = fits(run, filter) and run.id or nil
          end
          local found = column(every_page(state, filter), "id")
          table.sort(expected)
          table.sort(found)
          assert.same(expected, found)
        end
      end
      assert.equal(200, #every_page(state, { status = "failed" }))
      assert.equal("invalid", select(3, call(state, "runs", { cursor = "number.1.1.1" })))
    end)

    it("gives output in whole characters, and marks what was left out", function()
      local texts = {}
      for i, run in ipairs(ask(state, "runs", { job = "long" }).runs) do
        local parts, found = {}, {}
        repeat
          found = ask(state, "output", { id = run.id, position = found.position })
          assert.truthy(utf8.len(found.text))
          assert.is_true(#found.text <= 256 * 1024)
          parts[#parts + 1] = found.text
        until found.ended
        texts[i] = table.concat(parts)
      end
      assert.is_true(texts[2] == (("€"):rep(33333) .. "\n"):rep(6))
      assert.equal(1, select(2, texts[1]:gsub("\n%[%.%.%. %d+ bytes left out %.%.%.%]\n", "")))
    end)

    it("has the bad jobs first in the overview, with counts over all", function()
      local overview = ask(state, "jobs", { limit = 3, offset = 1 })
      assert.same({ "b", "hourly", "long" }, column(overview.jobs, "name"))
      local counts = overview.counts
      assert.same({ 5, 5, 2, 200 }, { overview.total, counts.all, counts.bad, counts.failed })
      local problems = { "No host is running.", "the last run failed: it broke" }
      assert.same(problems, { table.unpack(column(overview.problems, "text"), 1, 2) })
      assert.same({ "often" }, column(ask(state, "jobs", { search = "FT" }).jobs, "name"))
      assert.equal(3, ask(state, "jobs", { health = "ok" }).total)
    end)

    it("has a timeline, a chart and counters", function()
      local lanes = ask(state, "timeline", { jobs = { "often", "gone", "hourly", "a" } }).lanes
      assert.same({ "often", "hourly", "a" }, column(lanes, "job"))
      assert.equal(1440, #lanes[1].coming + lanes[1].later.count)
      assert.equal(24, #lanes[2].coming)
      assert.equal(300, #lanes[3].past)
      assert.is_true(lanes[3].earlier.from < lanes[3].earlier.to)
      assert.same(
        { ok = 600, failed = 100 },
        ask(state, "chart", { job = "a", limit = 700 }).counts
      )
      local text = ask(state, "metrics").text
      assert.matches('\nevhost_job_attempts_total{script="%w+",evhost_job="a"} 700\n', text)
      assert.matches('\nevhost_job_failures_total{script="%w+",evhost_job="a"} 100\n', text)
    end)
  end)

  describe("a host on " .. kind, function()
    it("reports when it is asked, and is called silent while its loop is blocked", function()
      local state <close> = states[kind]()
      local host = state:start [[
        ev.job { name = "a", run = nothing }; ready(); print "up"; io.stdout:flush()
        await_file "block"; print "blocked"; io.stdout:flush()
        while not os.remove "go" do require("evhost.duration").sleep(0.01) end]]
      host:await "up"
      local report = ask(state, "hosts", { wait = 10 }).hosts[1]
      assert.same({ host.pid, true, 0 }, { report.pid, report.scheduling, report.running })
      assert.is_true(report.memory > report.lua_memory and report.lag >= 0)
      assert.equal(report.reported, ask(state, "hosts", { max_age = "1h" }).hosts[1].reported)
      state:touch "block"
      host:await "blocked"
      for _ = 1, 2 do -- so that it has several questions to answer at once
        assert.is_true(ask(state, "hosts", { max_age = 0, wait = 0.1 }).hosts[1].silent)
      end
      state:touch "go"
      assert.is_nil(ask(state, "hosts", { max_age = 0, wait = 10 }).hosts[1].silent)
    end)
  end)
end

describe("a connection that is kept", function()
  it("follows a file that is replaced, and a server that has dropped it", function()
    local file, server = states.sqlite(), states.at(postgres.shared():database())
    for _, state in ipairs { file, server } do
      assert.equal("refused", select(3, call(state, "jobs")))
      state:output 'ev.job { name = "old", run = nothing }; ready()'
      assert.equal("old", ask(state, "jobs").jobs[1].name)
    end
    shell.capture("rm " .. file.place .. "*")
    file:output 'ev.job { name = "new", run = nothing }; ready()'
    assert.same({ "new" }, column(ask(file, "jobs").jobs, "name"))
    postgres.shared():sql(
      ("SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE datname = '%s'"):format(
        server.place:match "[^/]*$"
      )
    )
    assert.equal(1, ask(server, "enqueue", { who = "spec", job = "old" }).id)
  end)
end)
