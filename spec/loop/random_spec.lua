local host = require "spec.support.host"
local preload = require "spec.support.preload"
local shell = require "spec.support.shell"

local PROGRAMS = tonumber(os.getenv("RANDOM_PROGRAMS")) or 3

local function run(command, seed, options)
  options.env = options.env or {}
  options.env.EVHOST_STATE = "memory"
  table.move(
    { "spec/random/program.lua", seed, 10000, shell.folder() },
    1,
    4,
    #command + 1,
    command
  )
  local result = shell.run({ "timeout", "-s", "KILL", "60", table.unpack(command) }, options)
  local log = result.stderr:gsub("\n  [^\n]*", "") -- without the tracebacks of expected errors
  return result, ("exit status %d\n%s%s"):format(result.code, result.stdout, log:sub(-3000))
end

local function assert_clean(result, story)
  assert(result.code == 0 and result.stdout == "clean\n", story)
end

describe("a random program", function()
  for seed = 1, PROGRAMS do
    it("leaves nothing behind in the host, with seed " .. seed, function()
      assert_clean(run({ host.path }, seed, {}))
    end)

    it("leaves nothing behind in plain Lua, with seed " .. seed, function()
      assert_clean(run({ "lua5.4" }, -seed, { env = { EVHOST_TIMER = "poll" } }))
    end)

    it("outlasts a lack of fds, with seed " .. seed, function()
      assert_clean(run({ host.path }, seed, { before = "ulimit -n " .. 30 + seed % 30 }))
    end)

    it("outlasts a lack of memory, or says that it has none, with seed " .. seed, function()
      local env = { LD_PRELOAD = preload("famine"), FAMINE = 10 ^ (seed % 3 + 2) // 1 | 0 }
      -- Lua skips a finalizer that it has no memory to call.
      env.ASAN_OPTIONS = (os.getenv("ASAN_OPTIONS") or "") .. ":detect_leaks=0"
      local result, story = run({ host.path, "--grace", "0.1" }, seed, { env = env })
      if result.code ~= 0 then
        assert(result.code == 1 and result.stderr:find("not enough memory"), story)
      end
    end)
  end
end)
