local ev = require "evhost"
local host = require "spec.support.host"
local json = require "evhost.json"
local loop = require "spec.support.loop"
local shell = require "spec.support.shell"

local raised = loop.raised
local WORK = "spec.support.offloaded"

local function await_file(path)
  while not shell.read(path) do
    ev.sleep "1ms"
  end
end

describe("ev.offload", function()
  it("passes plain values in and out", function()
    local nested = { 1, 2.5, name = "a\0b", [true] = { math.mininteger } }
    local results = table.pack(ev.offload(WORK, "echo", nil, false, nested, nil))
    assert.same({ nil, false, nested, nil, n = 4 }, results)
    local text = '{"list":[],"note":null,"object":{}}'
    assert.equal(text, json.encode(ev.offload(WORK, "echo", json.decode(text))))
    local large = ("x"):rep(5e6)
    assert(ev.offload(WORK, "echo", large) == large)
  end)

  it("raises the call's error, and goes on working", function()
    assert.equal("broken", raised(ev.offload, WORK, "raise", "broken"))
    assert.same({ code = 7 }, raised(ev.offload, WORK, "raise", { code = 7 }))
    assert.matches("module 'nothing' not found", raised(ev.offload, "nothing", "f"))
    assert.matches("has no function 'f'", raised(ev.offload, WORK, "f"))
    assert.matches("result is not a plain value", raised(ev.offload, WORK, "give_function"))
    assert.matches("evhost cannot be used", raised(ev.offload, "evhost", "now"))
    assert.equal("abab", ev.offload("string", "rep", "ab", 2))
  end)

  it("checks its arguments", function()
    local cycle = {}
    cycle[1], cycle[2] = cycle, cycle
    assert.matches("names of a module and a function", raised(ev.offload, print))
    assert.matches("cannot pack a function", raised(ev.offload, WORK, "echo", { print }))
    assert.matches("cycle", raised(ev.offload, WORK, "echo", cycle))
  end)

  it("keeps a module's state for calls that come one after another", function()
    assert.equal(ev.offload(WORK, "count") + 1, ev.offload(WORK, "count"))
  end)

  it("finds modules on a path that was added after its thread began", function()
    local folder, path = shell.folder(), package.path
    shell.write(folder .. "/late.lua", "return { name = function() return 'late' end }")
    ev.offload(WORK, "echo")
    package.path = folder .. "/?.lua;" .. path
    finally(function()
      package.path = path
    end)
    assert.equal("late", ev.offload("late", "name"))
  end)

  it("gives each of many callers its own answer, with JSON in every thread", function()
    local answers, expected = {}, {}
    ev.group(function(group)
      for i = 1, 40 do
        expected[i] = i
        group:spawn(function()
          answers[i] = ev.offload(WORK, "convert_json", i)
        end)
      end
    end)
    assert.same(expected, answers)
  end)

  it("lets cancelled calls end, and never starts one that was cancelled in line", function()
    local folder = shell.folder()
    ev.group(function(group)
      for i = 1, 17 do
        group:spawn(ev.offload, WORK, "block", folder .. "/" .. i, folder .. "/release")
      end
      for i = 1, 16 do
        await_file(folder .. "/" .. i)
      end
      group:cancel()
    end)
    ev.after("10ms", shell.write, folder .. "/release", "")
    assert.equal("mine", ev.offload(WORK, "echo", "mine"))
    assert.is_nil(shell.read(folder .. "/17"))
  end)

  it(
    "holds the virtual clock",
    loop.virtual(function()
      assert.same({ true, 3 }, { ev.timeout("1ms", ev.offload, WORK, "convert_json", 3) })
    end)
  )

  it("runs LuaSQL beside a timer that keeps firing", function()
    local path = shell.folder() .. "/shop.db"
    ev.offload(WORK, "query", path, "CREATE TABLE orders AS SELECT 7 AS id, 'tea' AS item")
    local rival = assert(require("luasql.sqlite3").sqlite3():connect(path))
    assert(rival:execute "BEGIN EXCLUSIVE")
    -- The query cannot end before the timer's tenth tick has unlocked the database.
    local ticks = 0
    local _ <close> = ev.every("2ms", function()
      ticks = ticks + 1
      if ticks == 10 then
        assert(rival:execute "COMMIT" and rival:close())
      end
    end)
    local rows = ev.offload(WORK, "query", path, "SELECT * FROM orders")
    assert.same({ { id = 7, item = "tea" } }, rows)
    assert.is_true(ticks >= 10)
  end)

  for _, plain in ipairs { false, true } do
    it(
      "keeps the loop alive for a call, but not for a cancelled one"
        .. (plain and ", under Lua" or ""),
      function()
        local code = [[
        ev.spawn(function()
          print(ev.timeout("20ms", ev.offload, "socket", "sleep", 600))
          print(ev.offload("string", "upper", "done"), #ev.handles())
        end)
        ev.run()
      ]]
        assert.equal("false\ttimeout\nDONE\t1\n", host.output(code, { plain = plain }))
      end
    )
  end
end)
