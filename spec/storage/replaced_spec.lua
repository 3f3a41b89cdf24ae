-- What jobs and operators do to the files of a SQLite state while its hosts run.
local fixtures = require "spec.support.fixtures"
local shell = require "spec.support.shell"
local states = require "spec.support.state"

local TICKER = [[
  ev.job { name = "job", every = "20ms", catch_up = "all", run = function(run)
    print(("%.3f"):format(run.due))
  end }
  for _ = 1, 2 do ev.store("s"):get "k" end -- the second starts the thread that reads
]]

local function starts(state)
  local seen, count = {}, 0
  for _, child in ipairs(state.hosts) do
    for due in child:stdout():gmatch "%d+%.%d+" do
      assert(not seen[due], "started twice: " .. due)
      seen[due], count = true, count + 1
    end
  end
  return count
end

local function await_more(state)
  local before = starts(state)
  shell.eventually(function()
    return starts(state) > before + 5
  end, "more runs")
end

local function assert_whole(state)
  local query = "SELECT count(*) AS n FROM pragma_integrity_check WHERE integrity_check <> 'ok'"
  assert.equal(0, fixtures.number(state.place, query))
end

local function in_folder(state, command)
  assert(os.execute(("cd %s && %s"):format(shell.quote(state.place:match ".*/"), command)))
end

-- What `.backup` and `.restore` do in SQLite's shell.
local function backup(from, to)
  local code = "from sqlite3 import connect; connect(%q, 30).backup(connect(%q, 30))"
  return "python3 -c " .. shell.quote(code:format(from, to))
end

describe("a state file in use #slow", function()
  it("may be read by a job, with its log and index", function()
    local state <close> = states.sqlite()
    local child = state:start(TICKER .. [[
      for _, ending in ipairs { "", "-wal", "-shm" } do
        local file <close> = assert(io.open(arg[1] .. ending))
        file:read "a"
      end
      print "read"]], { args = { state.place } })
    child:await "read"
    assert_whole(state) -- the last connection to close would delete the log
    await_more(state)
    child:signal "KILL"
    child:wait()
    assert.not_matches("error", child:stderr())
    state:start(TICKER)
    await_more(state)
    state:audit("job", 0.02)
  end)

  for what, command in pairs {
    ["deleted with its folder"] = 'rm -r "$PWD"',
    ["deleted without its log"] = "rm state.db",
    ["left without its log"] = "rm state.db-wal",
    ["left without the log's index"] = "rm state.db-shm",
    ["replaced by an older copy"] = "mv copy state.db",
    ["restored from an older copy"] = backup("copy", "state.db"),
  } do
    it("is noticed, and nothing starts twice, when it is " .. what, function()
      local state <close> = states.sqlite()
      local first, second = state:start(TICKER), state:start(TICKER)
      first:await "state: "
      second:await "state: "
      await_more(state)
      fixtures.execute(state.place, ("VACUUM INTO '%scopy'"):format(state.place:match ".*/"))
      await_more(state)
      in_folder(state, command)
      first:await "is gone.*state: "
      second:await "is gone.*state: "
      state:start(TICKER):await "state: "
      await_more(state)
      assert.equal(3, #shell.eventually(function()
        local hosts = state:ask "hosts"
        return hosts[3] and hosts
      end))
      assert_whole(state)
    end)
  end

  it("ends its host, which says what to do, when a copy is written over it", function()
    local state <close> = states.sqlite()
    local child = state:start(TICKER)
    await_more(state)
    in_folder(state, backup("state.db", "copy") .. " && touch state.db")
    await_more(state)
    in_folder(state, "cp copy state.db")
    child:await "overwritten while in use"
    assert.equal(1, child:wait().code)
    in_folder(state, "rm state.db-wal state.db-shm && cp copy state.db")
    assert_whole(state)
  end)

  it("gets one new index for its log, though a host's loop is blocked", function()
    local state <close> = states.sqlite()
    local child = state:start(TICKER .. [[
      os.remove(arg[1] .. "-shm")
      os.execute "sleep 2"
      ev.sleep(0.1)
      repeat until pcall(ev.store("s").set, ev.store "s", "k", 1)
      print "set"]], { args = { state.place } })
    child:await "set\n"
    assert.is_string(shell.read(state.place .. "-shm"))
    await_more(state)
  end)

  it("is read while another program holds the write lock", function()
    local state <close> = states.sqlite()
    local child = state:start [[
      local job = ev.job { name = "job", run = nothing }
      job:trigger():join()
      ev.store("s"):set("k", 1)
      print "set"
      await_file "locked"
      print(ev.store("s"):get "k", #job:history(), ev.store("s"):keys()())]]
    child:await "set"
    local writer = require("evhost.sqlite").open(state.place)
    assert(writer:script "BEGIN IMMEDIATE")
    state:touch "locked"
    child:await "1\t1\tk"
    assert.equal("ok", state:summary "job")
    writer:close()
  end)
end)
