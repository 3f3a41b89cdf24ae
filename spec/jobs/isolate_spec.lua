local host = require "spec.support.host"
local processes = require "spec.support.processes"
local service = require "spec.support.service"
local shell = require "spec.support.shell"

-- `declare` makes an isolated job; `try` also runs it, and returns the record.
local HELPERS = ([[
  local function declare(options)
    options.name, options.every = options.name or "j", "1000d"
    options.isolate = options.isolate ~= false
    return ev.job(options)
  end
  local function try(options) return declare(options):trigger():join() end
]]):gsub("\n", " ")

local function run(code, options)
  options = options or {}
  options.env = { EVHOST_STATE = options.state or "memory" }
  local result = host.run(HELPERS .. code .. " os.exit(0, true)", options)
  assert.equal(0, result.code, result.stderr)
  return result.stdout, result.stderr
end

describe("an isolated run", function()
  for _, plain in ipairs { false, true } do
    local where = plain and " under plain Lua" or ""

    it("has a fresh process, and the script's locals and arguments" .. where, function()
      local output = run(
        [[
        local word, count, later = ..., 0
        local job = declare { run = function()
          count = count + 1
          print(word, arg[1], later, count, ev.mode, ev.pid())
        end }
        later = "later"
        print("banner", ev.pid())
        job:trigger():join()
        job:trigger():join()
      ]],
        { plain = plain, args = { "two\nlines" } }
      )
      local line = "two\nlines\ttwo\nlines\tlater\t1\trun\t(%d+)\n"
      local own, first, second = output:match("^banner\t(%d+)\n" .. line .. line .. "$")
      assert.is_true(own ~= first and first ~= second and own ~= second, output)
    end)

    it("gives the records, logs and state that the host would" .. where, function()
      local code = [[
        local function body(run)
          run.state.count = (run.state.count or 0) + 1
          run:log("count", run.state.count, run.name, run.attempt, run.manual, run:date "%z")
          run:log "two\nlines \xff"
          local step = (ev.store "s":get "step" or 0) + 1
          ev.store "s":set("step", step)
          if step == 2 then error "raised" end
          if step == 3 then return nil, "returned" end
          if step == 4 then ev.spawn(error, "in a task", 0) end
          if step == 5 then run.state.bad = print end
          if step == 6 then run.log "no colon" end
        end
        local job = declare { isolate = ... == "yes", tz = "Asia/Kathmandu", run = body }
        for _ = 1, 7 do
          local record = job:trigger():join()
          local output = record.output:gsub("stack traceback.*", "traceback")
          print(record.status, record.error and record.error:gsub("^.*/", ""), output)
        end
      ]]
      local isolated, log = run(code, { plain = plain, args = { "yes" } })
      assert.equal(run(code, { plain = plain, args = { "no" } }), isolated)
      assert.matches("ok\tnil\tcount 2 j 1 true %+0545", isolated)
      assert.equal(7, #service.matches(log, "%[j%] two\n"))
    end)

    it("runs no callback while the top level waits to declare it" .. where, function()
      local output, log = run(
        [[
        local function note(what) if ev.mode == "run" then io.stderr:write("<", what, ">") end end
        local reader, writer = ev.pipe()
        writer:write "x"
        local watcher = ev.watch(reader, "r", note)
        ev.every("1ms", note, "ticker") ev.after(0, note, "timer") ev.defer(note, "defer")
        ev.spawn(note, "task") ev.detach(note, "detached") ev.signal("SIGUSR1", note)
        local command = { "sh", "-c", "echo '<exec>' >&2", stderr = io.stderr }
        if ev.mode == "run" then ev.after(0, ev.exec, command) end
        ev.kill(ev.pid(), "SIGUSR1")
        local word = ev.spawn(function() return ev.exec { "echo", "joined" }.stdout end):join()
        watcher:cancel()
        local done = ev.channel()
        ev.spawn(function()
          ev.sleep(0.02)
          done:send(try { run = function() io.write(word) end }.status)
        end)
        print(done:recv())
      ]],
        { plain = plain }
      )
      assert.equal("joined\nok\n", output)
      assert.same({}, service.matches(log, "<(.-)>"))
    end)

    it("is refused from a callback, and fails at once if it waits for one" .. where, function()
      local output = run(
        [[
        local done = ev.channel()
        ev.after(0, function() done:send(select(2, pcall(declare, { run = print }))) end)
        print(done:recv())
        print(try { run = function() end }.error)
      ]],
        { plain = plain }
      )
      assert.matches(
        "needs a job that the script's top level declares.*\n.*waits for one of",
        output
      )
    end)

    it("is stopped by its timeout, whatever it is doing" .. where, function()
      local output = run(
        [[
        local function guard(run)
          return setmetatable({}, { __close = function() run:log "closed" end })
        end
        local jobs = {}
        for i, body in ipairs {
          function(run) local _ <close> = guard(run) ev.sleep(100) end,
          function(run) local _ <close> = guard(run) while true do end end,
          function(run) run:log "blocked" os.execute "sleep 100" run:log "went on" end,
          function(run) run:log "matching"; ("a"):rep(200):find(("a-"):rep(20) .. "b") end,
          function(run) run:log "frozen" ev.kill(ev.pid(), "SIGSTOP") end,
        } do
          jobs[i] = declare { name = "j" .. i, timeout = 1, run = body }:trigger()
        end
        for _, task in ipairs(jobs) do
          local record = task:join()
          io.write(record.status, " ", record.error, " ", record.output)
        end
      ]],
        { plain = plain }
      )
      local places
      output, places = output:gsub("stack traceback:\n.-script.lua:%d+>\n", "")
      assert.is_true(places >= 1) -- one that spins may be killed before it can say
      local expected = ("closed closed blocked matching frozen "):gsub(
        "(%S+) ",
        "timeout timed out after 1s %1\n"
      )
      assert.equal(expected, output)
    end)
  end

  it("fails alone when its process dies, keeps its last words, and is retried", function()
    local output = run [[
      local job = declare { retry = { times = 3, backoff = "1ms" }, run = function(run)
        run:log("attempt", run.attempt)
        if run.attempt == 1 then ev.kill(ev.pid(), "SIGKILL") end
        if run.attempt == 2 then os.exit(0) end
        if run.attempt == 3 then ev.exit(0) ev.sleep(100) end
      end }
      job:trigger():join()
      for _, record in ipairs(job:history()) do
        io.write(record.status, ": ", record.error or "", ": ", record.output)
      end
    ]]
    assert.matches("ok: : attempt 4\n", output)
    assert.matches("failed: its process exited with status 1 [^\n]*: attempt 3\n", output)
    assert.matches("failed: its process exited with status 0 [^\n]*: attempt 2\n", output)
    assert.matches("failed: its process was killed by SIGKILL: attempt 1\n", output)
  end)

  it("blocks nothing in the host, and draws no warning", function()
    local output, log = run(
      [[
      local flag = ...
      local task = declare { run = function(run)
        io.open(flag .. ".running", "w"):close()
        local began = ev.now()
        repeat until io.open(flag) and collectgarbage() and ev.now() > began + 1.3
      end }:trigger()
      repeat ev.sleep(0.005) until io.open(flag .. ".running")
      io.open(flag, "w"):close()
      print(task:join().status)
    ]],
      { args = { shell.folder() .. "/flag" } }
    )
    assert.equal("ok\n", output)
    assert.not_matches("held the loop", log)
  end)

  it("repeats nothing that the top level has set going", function()
    local output, log = run(
      [[
      local function note(what) return function() io.stderr:write("<", what, ">") end end
      local store = ev.store "s"
      store:set("k", "first")
      local server = assert(ev.listen("unix:" .. ..., print))
      ev.spawn(note "task") ev.defer(note "defer") ev.on_shutdown(note "hook")
      local other = declare { name = "other", isolate = false, run = note "other" }
      other:trigger()
      local job = declare { run = function()
        ev.sleep(0.02) print(store:get "k") store:set("k", "second")
      end }
      ev.spawn(note "later task") ev.after(0, note "timer")
      ev.exec { "sh", "-c", "echo '<exec>' >&2", stderr = io.stderr }
      job:trigger():join()
      job:trigger():join()
    ]],
      { args = { shell.folder() .. "/socket" } }
    )
    assert.equal("first\nsecond\n", output)
    local notes = service.matches(log, "<(.-)>")
    table.sort(notes)
    assert.same({ "defer", "exec", "later task", "other", "task", "timer" }, notes)
  end)

  it("reaches the host's jobs", function()
    local output = run [[
      local other = declare { name = "other", isolate = false, run = function() print(ev.mode) end }
      print(try { run = function()
        print(other:trigger():join().status, #ev.jobs().other:history(), #other:next(3))
        print(pcall(other.history, other, -1))
      end }.status)
    ]]
    assert.matches("^script\nok\t1\t3\nfalse\t.*whole number.*\nok\n$", output)
  end)

  it("runs the job that has taken a cancelled one's name", function()
    local output = run [[
      declare { run = function() print "first" end }:cancel()
      try { run = function() print "second" end }
    ]]
    assert.equal("second\n", output)
  end)

  it("carries a large state and a flood of lines", function()
    local output = run [[
      local job = declare { run = function(run)
        run.state.text = run.state.text or ("x"):rep(3 << 20)
        for i = 1, 3000 do run:log(i) end
        run:log(#run.state.text)
      end }
      for _ = 1, 2 do print((job:trigger():join().output:match "3000\n(%d+)\n$")) end
    ]]
    assert.equal("3145728\n3145728\n", output)
  end)

  it("uses the script and its modules as the host loaded them", function()
    local output = run [[
      local path = arg[0]:gsub("script.lua$", "helper.lua")
      local function write(name, text) assert(io.open(name, "w")):write(text):close() end
      if ev.mode == "script" then write(path, "return 'as loaded'") end
      local helper = require "helper"
      local job = declare { run = function() print(helper) end }
      ev.sleep(0)
      write(path, "broken (") write(arg[0], "broken (")
      print(job:trigger():join().status)
    ]]
    assert.equal("as loaded\nok\n", output)
  end)

  it("works from -e, standard input and `evhost run`", function()
    local job = "local ev = require 'evhost'; local job = ev.job { name = 'j', every = '1000d', "
      .. "isolate = true, run = function() print 'ran' end } "
    local code = job .. "job:trigger():join() ev.exit()"
    assert.equal("ran\n", shell.run({ host.path, "-e", code }).stdout)
    assert.equal("ran\n", shell.run({ host.path, "-" }, { stdin = code }).stdout)
    local result = shell.run { host.path, "run", "--state", "memory", host.script(job), "j" }
    assert.same({ 0, "ran\n" }, { result.code, result.stdout })
  end)

  it("says so if loading the script again goes wrong", function()
    local output = run [[
      if ev.mode == "script" then print(try { name = "a", run = print }.error) end
      assert(ev.mode == "script" or arg[1], "not twice")
    ]]
    assert.matches("^loading the script again for the isolated run: .*not twice", output)
    local code = "if ev.mode == 'script' then print(try { run = print }.error) ev.exit() end"
    local result = host.run(HELPERS .. code, { flags = { "--state", "memory" } })
    assert.matches("it did not declare this job", result.stdout)
  end)

  it("is refused under plain Lua where there is no script to load again", function()
    local code =
      "require('evhost').job { name = 'j', every = 1, isolate = true, run = function() end }"
    assert.matches("needs a script", shell.run({ "lua5.4", "-e", code }).stderr)
    local result = host.run(("load(%q)()"):format(code), { plain = true })
    assert.matches("needs a `run` from the main script", result.stderr)
  end)

  it("is cancelled at the end of the grace, with its clean-up and its children", function()
    local child <close> = service.start(
      { "--grace", "10ms" },
      [[
      local function exec(text) ev.exec { "sh", "-c", text, stdout = io.stdout } end
      for name, wait in pairs { waits = exec, blocks = os.execute } do
        ev.job { name = name, cron = "@reboot", isolate = true, run = function()
          local _ <close> = setmetatable({}, { __close = function() say("closed", name) end })
          wait "echo pid $$; exec sleep 100"
        end }
      end
    ]]
    )
    local pids = service.await(child, 2, "pid (%d+)\n")
    local result = service.stop(child)
    assert.equal(0, result.code)
    assert.same({ "waits" }, service.matches(result.stdout, "closed (%a+)"))
    assert.same({ "interrupted", "interrupted" }, service.statuses(child))
    for _, pid in ipairs(pids) do
      processes.await_death(pid)
    end
  end)

  it("leaves no fd or zombie in the host", function()
    local output = run(processes.HELPERS .. [[
      local job = declare { run = function(run)
        if ev.store "s":get "crash" then os.exit(1) end
      end }
      job:trigger():join()
      local before = open_fds()
      for i = 1, 6 do
        ev.store "s":set("crash", i % 2 == 1)
        job:trigger():join()
      end
      while children() ~= "" do ev.sleep(0.005) end
      print(open_fds() - before)
    ]])
    assert.equal("0\n", output)
  end)
end)
