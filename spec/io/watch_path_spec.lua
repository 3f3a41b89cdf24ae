local ev = require "evhost"
local host = require "spec.support.host"
local loop = require "spec.support.loop"
local shell = require "spec.support.shell"

local folder

local function sh(command)
  assert(os.execute(("cd %s && %s"):format(folder, command)))
end

-- A function that runs a command, and returns what the watcher was then told.
local function watch(name)
  local seen = {}
  local watcher = assert(ev.watch_path(folder .. "/" .. name, function(path)
    seen[#seen + 1] = path:sub(#folder + 2)
  end))
  return function(command)
    seen = {}
    sh(command)
    ev.sleep(1)
    return table.concat(seen, " ")
  end,
    watcher
end

local function spec(name, body)
  it(name, function()
    folder = shell.folder()
    require("evhost.testing").run(body)
  end)
end

describe("ev.watch_path", function()
  spec("tells once of each way to save a file, again and again", function()
    sh "echo 0 >f"
    local after = watch "f"
    assert.equal("", after "cat f >other; touch .")
    for _ = 1, 2 do
      assert.equal("f", after "echo 1 >f; echo 2 >>f")
      assert.equal("f", after "echo 3 >new; mv new f")
      assert.equal("f", after "mv f f~; echo 4 >f; chmod 600 f")
      assert.equal("", after "echo 5 >>f~; rm f~")
      assert.equal("f", after "rm f; echo 6 >f")
    end
  end)

  spec("waits for a path that does not exist, or no longer does", function()
    local after = watch "a/b/f"
    assert.equal("", after "mkdir -p a/b")
    assert.equal("a/b/f", after "touch a/b/f")
    assert.equal("a/b/f", after "rm -r a")
    assert.equal("a/b/f", after "mkdir -p a/b; touch a/b/f")
    assert.equal("a/b/f", after "mv a old")
    assert.equal("", after "echo 1 >old/b/f")
  end)

  spec("goes through links, and sees them change", function()
    sh "mkdir 1 2 etc; touch 1/f 2/f; ln -s $PWD/1 current; ln -s ../current/f etc/f"
    local after = watch "etc/f"
    assert.equal("etc/f", after "echo 1 >1/f")
    assert.equal("etc/f", after "ln -s 2 new; mv -T new current")
    assert.equal("", after "echo 2 >1/f")
    assert.equal("etc/f", after "echo 3 >2/new; mv 2/new 2/f")
  end)

  spec("names the entries of a folder that change", function()
    sh "mkdir d"
    local after = watch "d"
    assert.equal("d/b d/a d/d", after "echo 1 >d/b; echo 1 >d/a; echo 2 >d/b; mkdir d/d")
    assert.equal("", after "touch d/d/deep")
    assert.equal("d/a d/c", after "mv d/a d/c")
    assert.equal("d", after "mv d old; mkdir d")
    assert.equal("d/x", after "touch d/x old/y")
  end)

  spec("is paused while fn waits, and loses nothing", function()
    local seen, note = loop.recorder()
    ev.watch_path(shell.write(folder .. "/f", "0"), function(path)
      note(shell.read(path))
      ev.sleep(10)
      note "end"
    end)
    for i = 1, 3 do
      shell.write(folder .. "/f", i)
      ev.sleep(1)
    end
    ev.sleep(60)
    assert.same({ "1", "end", "3", "end" }, seen)
  end)

  spec("tells of a file that never stops changing", function()
    local calls = 0
    ev.watch_path(folder .. "/f", function()
      calls = calls + 1
    end)
    for _ = 1, 60 do
      shell.write(folder .. "/f", "x")
      ev.sleep(0.01)
    end
    assert.equal(2, calls)
  end)

  spec("misses no change when the kernel's queue overflows", function()
    local after = watch "f"
    local first <close> = assert(io.open(folder .. "/a", "w"))
    local second <close> = assert(io.open(folder .. "/b", "w"))
    for _ = 1, 9000 do
      first:write("x"):flush()
      second:write("x"):flush()
    end
    assert.equal("f", after "touch f")
  end)

  spec("is a handle, independent of others on its path", function()
    local after_first, first = watch "f"
    local after_second = watch "f"
    assert.matches("^path watcher %(.*/f%)", tostring(first))
    first:cancel()
    first:cancel()
    assert.is_false(first:active())
    assert.equal("f", after_second "touch f")
    assert.equal("", after_first "touch f")
  end)

  spec("reports a loop of links, and raises at a mistake", function()
    sh "ln -s f f"
    assert.equal("ELOOP", select(3, ev.watch_path(folder .. "/f", print)))
    assert.matches("path is empty", loop.raised(ev.watch_path, "", print))
    assert.matches("#2", loop.raised(ev.watch_path, folder))
  end)

  it("keeps a script running unless it is unreferenced", function()
    local code = [[
      local watcher
      watcher = ev.watch_path("f", function(path) print(path) watcher:unref() end)
      io.open("f", "w"):close()]]
    assert.equal("f\n", host.output(code, { cwd = shell.folder() }))
  end)
end)
