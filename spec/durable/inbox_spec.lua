local postgres = require "spec.support.postgres"
local shell = require "spec.support.shell"
local states = require "spec.support.state"

local SCRIPT = [[
  ev.job { name = "mail", keep = 10000, run = function(run) run.result = run.payload end }
  ready() print "ready"
]]

local PYTHON = [[
import sqlite3, sys
db = sqlite3.connect(sys.argv[1], timeout=30, isolation_level=None)
db.executescript("PRAGMA wal_autocheckpoint = 0; " + sys.argv[2])
]]

local function execute(state, sql)
  sql = sql:gsub("%$NAME", "'" .. state.name .. "'")
  if state.place:find "^postgres" then
    return postgres.shared():sql(sql)
  end
  local result = shell.run { "python3", "-c", PYTHON, state.place, sql }
  assert(result.code == 0, result.stderr)
end

local INSERT = "INSERT INTO evhost_inbox (namespace, job, payload, run_at, key) VALUES "

local function await_records(state, count)
  return shell.eventually(function()
    local records, ended = state:history "mail", 0
    for _, record in ipairs(records) do
      ended = ended + (record.finished and 1 or 0)
    end
    return ended >= count and records
  end, count .. " records")
end

for _, kind in ipairs { "sqlite", "postgres" } do
  describe("the inbox in " .. kind, function()
    it("makes a run of each committed row, and a failure of each bad one", function()
      local state <close> = states[kind]()
      local child = state:start(SCRIPT)
      child:await "ready"
      execute(state, "BEGIN; " .. INSERT .. "($NAME, 'mail', '0', NULL, NULL); ROLLBACK")
      execute(state, INSERT .. [[
        ($NAME, 'unknown', '1', NULL, NULL), ('elsewhere', 'mail', '1', NULL, NULL),
        ($NAME, 'mail', '{broken', NULL, NULL), ($NAME, 'mail', '1', 1798761600000, NULL),
        ($NAME, 'mail', '1', NULL, ''), ($NAME, 'mail', '"later"', 4102444800.5, 'later'),
        ($NAME, 'mail', '{"to": "é"}', 1, 'k'), ($NAME, 'mail', '"same key"', NULL, 'k');
        INSERT INTO evhost_inbox (namespace, job) VALUES ($NAME, 'mail')]])
      local records, errors, payloads = await_records(state, 5), {}, {}
      for _, record in ipairs(records) do
        errors[#errors + 1] = record.error
          and record.error:match "evhost_inbox was refused: its (%S+)"
        payloads[#payloads + 1] = record.payload
      end
      assert.same({ 5, { "payload", "run_at", "key" } }, { #records, errors })
      assert.same({ { to = "é" } }, payloads)
      child:await "its payload is not JSON"
      local output = state:output [[
        print(ev.job({ name = "mail", run = nothing }):get("later").ready)
        local job = ev.job { name = "unknown", run = nothing }
        repeat ev.sleep(0.005) until job:history()[1]
      ]]
      assert.equal("4102444800.5\n", output)
    end)

    it("takes a large payload whole, and refuses one that is too large", function()
      local state <close> = states[kind]()
      state:start(SCRIPT):await "ready"
      local text = kind == "sqlite" and "printf('%.*c', size, 'x')" or "repeat('x', size)"
      execute(
        state,
        [[
        WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 36)
        INSERT INTO evhost_inbox (namespace, job, payload)
        SELECT $NAME, 'mail', '"' || ]]
          .. text
          .. [[ || '"'
        FROM (SELECT CASE WHEN i < 3 THEN 1048573 + i ELSE 20000 END AS size FROM n) AS sizes]]
      )
      local largest, errors = 0, {}
      for _, record in ipairs(await_records(state, 36)) do
        largest, errors[#errors + 1] = math.max(largest, #(record.payload or "")), record.error
      end
      assert.same({ (1 << 20) - 2, 1 }, { largest, #errors })
      assert.matches("its payload is over the limit of 1 MiB", errors[1])
    end)

    it("gives each of many rows to one of two hosts, once", function()
      local state <close> = states[kind]()
      state:start(SCRIPT):await "ready"
      state:start(SCRIPT):await "ready"
      execute(
        state,
        [[
        WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 2500)
        INSERT INTO evhost_inbox (namespace, job, payload, key)
        SELECT $NAME, 'mail', CAST(i AS text), CASE WHEN i % 2 = 0 THEN 'k' || i END FROM n]]
      )
      local records, sum = await_records(state, 2500), 0
      for _, record in ipairs(records) do
        sum = sum + record.result
      end
      assert.same({ 2500, 2500 * 2501 // 2 }, { #records, sum })
    end)
  end)
end

describe("the inbox in postgres", function()
  it("finds a row that is committed after later ones were taken", function()
    local state <close> = states.postgres()
    state:start(SCRIPT):await "ready"
    local slow <close> = assert(state:open())
    slow.db:execute "BEGIN"
    slow.db:execute(("%s('%s', 'mail', '1', NULL, NULL)"):format(INSERT, state.name))
    execute(state, INSERT .. "($NAME, 'mail', '2', NULL, NULL)")
    await_records(state, 1)
    slow.db:execute "COMMIT"
    assert.equal(1, await_records(state, 2)[2].payload)
  end)
end)
