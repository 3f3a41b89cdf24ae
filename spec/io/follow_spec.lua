local ev = require "evhost"
local host = require "spec.support.host"
local log = require "evhost.log"
local loop = require "spec.support.loop"
local shell = require "spec.support.shell"

local folder, path, cursor, warnings

local function sh(command)
  assert(os.execute(("cd %s && %s"):format(folder, command)))
end

local function append(text, suffix)
  shell.write(path .. (suffix or ""), text, "ab")
end

local function shift()
  for i = 8, 1, -1 do
    os.rename(path .. "." .. i, path .. "." .. i + 1)
  end
end

local ROTATIONS = {
  rename = function()
    shift()
    assert(os.rename(path, path .. ".1"))
    append ""
  end,
  ["copy and truncate"] = function()
    shift()
    shell.write(path .. ".1", shell.read(path))
    shell.write(path, "")
  end,
}

local function resume(from)
  return ev.follow(path, { from = from, wait = false })
end

-- The lines that are there now.
local function drain(follower)
  local lines = {}
  for line, after in follower do
    lines[#lines + 1], cursor = line, after
  end
  return table.concat(lines, " ")
end

local function spec(name, body)
  it(name, function()
    folder, cursor = shell.folder(), nil
    path, warnings = folder .. "/app.log", stub(log, "warn")
    finally(function()
      warnings:revert()
    end)
    require("evhost.testing").run(body)
  end)
end

describe("ev.follow", function()
  spec("gives whole lines only, without LF or CRLF", function()
    append "a\r\n\nb\0c\nha"
    local follower <close> = resume()
    assert.equal("a  b\0c", drain(follower))
    append "lf\r"
    assert.equal("", drain(follower))
    append "\n"
    assert.equal("half", drain(follower))
  end)

  spec("waits for the file, for lines, and across rotations", function()
    path = folder .. "/later/app.log"
    local seen, note = loop.recorder()
    ev.spawn(function()
      for line in ev.follow(path) do
        note(line)
      end
    end)
    ev.sleep(10)
    sh "mkdir later"
    for i, how in ipairs { "none", "none", "rename", "copy and truncate" } do
      if ROTATIONS[how] then
        ROTATIONS[how]()
      end
      append(i .. "\n")
      ev.sleep(1)
      assert.same({ i, tostring(i) }, { #seen, seen[i] })
    end
  end)

  spec("can start at the end, before an unfinished line", function()
    append(("old\n"):rep(50000) .. ("x"):rep(100000))
    local follower <close> = resume "end"
    append "\nnew\n"
    assert.is_true(drain(follower) == ("x"):rep(100000) .. " new")
  end)

  spec("starts again after a truncation, even if the file has grown back", function()
    local same = ("same\n"):rep(300)
    append(same .. "a\nunfinished")
    local follower <close> = resume()
    drain(follower)
    shell.write(path, same .. "b\nlonger than before\n")
    assert.equal(("same "):rep(300) .. "b longer than before", drain(follower))
    assert.stub(warnings).called(1)
    shell.write(path, "c\n")
    assert.equal("c", drain(follower))
  end)

  spec("skips the hole that a writer which does not append leaves", function()
    local writer <close> = assert(io.open(path, "w"))
    writer:write(("old\n"):rep(50000)):flush()
    local follower <close> = ev.follow(path, { wait = false, limit = 100 })
    drain(follower)
    shell.write(path, "")
    writer:write("new\n"):flush()
    assert.equal("new", drain(follower))
    writer:write("more\n"):flush()
    assert.equal("more", drain(resume(cursor)))
  end)

  spec("reads what is written to the old file after a rename", function()
    append "a\n"
    local follower <close> = resume()
    ROTATIONS.rename()
    append("b\nha", ".1")
    assert.equal("a b", drain(follower))
    append "c\n"
    assert.equal("c", drain(follower))
    append("lf\n", ".1")
    assert.equal("half", drain(follower))
    append "d\n"
    assert.equal("d", drain(resume(cursor)))
  end)

  spec("finishes a deleted file, and then lets go of it", function()
    append "a\n"
    local before = loop.open_fds()
    local follower = resume()
    sh "rm app.log; echo b >app.log"
    assert.equal("a b", drain(follower))
    ev.sleep "2m"
    drain(follower)
    assert.equal(before + 1, loop.open_fds())
    follower:close()
    assert.equal(before, loop.open_fds())
  end)

  spec("reads neither older logs, backups nor neighbours", function()
    sh "echo old >app.log.1; echo a >app.log"
    local follower <close> = resume()
    assert.equal("a", drain(follower))
    sh "cp app.log app.log.20270101; echo no | tee app-2.log app.log.2.gz >app.log.bak"
    sh "mv app.log elsewhere; echo b >app.log"
    assert.equal("b", drain(follower))
  end)

  spec("follows a link to its next file", function()
    sh "mkdir d; echo a >d/monday; ln -s d/monday app.log"
    assert.equal("a", drain(resume()))
    sh "echo b >>d/monday; echo c >d/tuesday; ln -sf d/tuesday app.log"
    assert.equal("b c", drain(resume(cursor)))
  end)

  spec("raises at a line over the limit, and can go on after it", function()
    append("a\n" .. ("x"):rep(11) .. "\n" .. ("y"):rep(300000) .. "\n0123456789\r\n")
    local follower <close> = ev.follow(path, { limit = 10 })
    assert.equal("a", (follower()))
    for _ = 1, 2 do
      assert.matches("over the limit of 10 bytes", loop.raised(follower))
    end
    assert.equal("0123456789", (follower()))
  end)

  spec("loses nothing to a timeout, and ends when closed", function()
    append "ha"
    local follower = ev.follow(path)
    assert.same({ false, "timeout" }, { ev.timeout("1h", follower) })
    append "lf\n"
    assert.equal("half", (follower()))
    ev.after(5, follower.close)
    assert.is_nil(follower())
    assert.equal(0, #ev.handles() - ev.stats().tasks)
  end)

  spec("names what is wrong", function()
    assert.matches("not a regular file", loop.raised(ev.follow, folder))
    assert.matches("must be a cursor", loop.raised(resume, "12"))
    assert.matches("did you mean 'from'", loop.raised(ev.follow, path, { form = "end" }))
  end)

  it("lets timers run through a large file, and a script end after a break", function()
    local code = [[
      io.open("log", "w"):write(("a line of a log\n"):rep(500000), "last\n"):close()
      local ticks, count = 0, 0
      ev.every(0.001, function() ticks = ticks + 1 end):unref()
      for line in ev.follow "log" do
        if line == "last" then break end
        count = count + 1
      end
      print(count, ticks > 1)]]
    assert.equal("500000\ttrue\n", host.output(code, { cwd = shell.folder() }))
  end)
end)

describe("a cursor", function()
  spec("resumes after its line", function()
    for i = 1, 70 do
      append(("%020d\n"):format(i))
    end
    local rest = drain(resume())
    for line, after in resume() do
      rest = rest:sub(#line + 2)
      assert.equal(rest, drain(resume(after .. "\r\n")))
    end
    assert.equal("", rest)
  end)

  spec("finds its file under any name, and dated files after it", function()
    append "a\n"
    drain(resume())
    sh "echo b >>app.log; mv app.log saved; echo c >app-2027-01-04.log; echo d >app.log"
    assert.equal("b c d", drain(resume(cursor)))
  end)

  for turn = 1, 4 do
    spec(("survives a rotation during look %d at the folder"):format(turn), function()
      append "a\n"
      drain(resume())
      append "b\n"
      ROTATIONS.rename()
      append "c\n"
      local tail, looks = require "evhost.tail", 0
      local list = tail.list
      local _ <close> = loop.on_close(function()
        tail.list = list
      end)
      function tail.list(...)
        local names = list(...)
        looks = looks + 1
        if looks == turn then
          ROTATIONS.rename()
        end
        return names
      end
      assert.equal("b c", drain(resume(cursor)))
    end)
  end

  spec("holds in a file that was restored from a backup", function()
    append(("line\n"):rep(300))
    drain(resume())
    sh "cp app.log new; mv new app.log; echo more >>app.log"
    assert.equal("more", drain(resume(cursor)))
  end)

  spec("whose file is gone starts the next, with a warning", function()
    sh "echo older >app.log.2; echo a >app.log"
    drain(resume())
    sh "mv app.log app.log.1; gzip app.log.1; echo b >app.log"
    assert.equal("b", drain(resume(cursor)))
    assert.stub(warnings).called(1)
  end)

  for name, rotate in pairs(ROTATIONS) do
    for seed = 1, 4 do
      spec(("gives each line once through restarts and %s (seed %d)"):format(name, seed), function()
        math.randomseed(seed)
        local written, read, unread_rotations = 1, 0, 0
        append "1\n"
        local follower = resume()
        local function take(count)
          for line, after in follower do
            read, cursor, count = read + 1, after, count - 1
            assert.equal(read, tonumber(line))
            if count == 0 then
              return
            end
          end
          assert.equal(written, read)
          unread_rotations = 0
        end
        take(1)
        for _ = 1, 400 do
          local choice = math.random(10)
          if choice <= 4 then
            for _ = 1, math.random(8) do
              written = written + 1
              append(written .. (" "):rep(math.random(0, 150)) .. "\n")
            end
          elseif choice <= 6 and unread_rotations < 4 and shell.read(path) ~= "" then
            rotate()
            unread_rotations = unread_rotations + 1
          elseif choice == 7 then
            follower:close()
            follower = resume(cursor)
          else
            take(math.random(20))
          end
        end
        take(math.huge)
      end)
    end
  end
end)

describe("ev.follow, in a process of its own,", function()
  it("looks again by itself only where nothing would tell it of a change", function()
    local code = [[
      local tail, looks = require "evhost.tail", {}
      assert(not tail.is_local "/proc/version" and not tail.is_local(arg[1] .. "/missing"))
      function tail.is_local(file)
        looks[file] = (looks[file] or 0) + 1
        return file:find "/near$"
      end
      local near, far = arg[1] .. "/near", arg[1] .. "/far"
      for _, file in ipairs { near, far } do
        io.open(file, "w"):close()
        ev.spawn(function() print((ev.follow(file)())) ev.exit() end)
      end
      repeat ev.sleep(0.05) until looks[far] and looks[far] > 1
      ev.sleep(0.05)
      print(looks[near])
      io.open(near, "a"):write("news\n"):close()]]
    assert.equal("1\nnews\n", host.output(code, { args = { shell.folder() } }))
  end)

  it("raises, and skips no rotated file, when fds run short", function()
    local code = [[
      local file, held = arg[1] .. "/log", {}
      io.open(file, "w"):write("one\n"):close()
      local follower = ev.follow(file, { wait = false })
      print((follower()))
      for suffix, text in ipairs { "two\n", "three\n" } do
        os.rename(file, file .. "." .. 3 - suffix)
        io.open(file, "w"):write(text):close()
      end
      repeat local null = io.open("/dev/null") held[#held + 1] = null until not null
      table.remove(held):close()
      print((pcall(follower)))
      for _, null in ipairs(held) do null:close() end
      for line in follower do print(line) end]]
    local options = { args = { shell.folder() }, before = "ulimit -n 64" }
    assert.equal("one\nfalse\ntwo\nthree\n", host.output(code, options))
  end)
end)
