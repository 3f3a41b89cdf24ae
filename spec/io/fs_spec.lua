local ev = require "evhost"
local fs = require "evhost.fs"
local host = require "spec.support.host"
local loop = require "spec.support.loop"
local shell = require "spec.support.shell"

local raised = loop.raised

local function code_of(_, _, code)
  return code
end

-- A new folder, after these commands have run in it.
local function folder_with(commands)
  local folder = shell.folder()
  assert(os.execute(("cd %s && %s"):format(shell.quote(folder), commands)))
  return folder
end

local function walked(root)
  local found = {}
  for path, info in fs.walk(root) do
    found[#found + 1] = path:sub(#root + 1) .. " " .. info.type
  end
  return found
end

describe("fs", function()
  it("writes and reads any bytes", function()
    local folder = shell.folder()
    for _, text in ipairs { "", "a\0b\r\n", ("x"):rep(3e6) } do
      assert.same({ true }, { fs.write(folder .. "/file", text) })
      assert(shell.read(folder .. "/file") == text and fs.read(folder .. "/file") == text)
    end
    assert.same({ "file" }, fs.list(folder))
    assert.equal(shell.read "/proc/version", fs.read "/proc/version")
  end)

  it("replaces a file whole, through a link and with its mode", function()
    local folder = folder_with "echo old >file && chmod 640 file && ln -s file link"
    local opened_before <close> = assert(io.open(folder .. "/file"))
    assert(fs.write(folder .. "/link", "new"))
    assert.same({ "old\n", "new" }, { opened_before:read "a", shell.read(folder .. "/file") })
    assert.equal("640", fs.stat(folder .. "/link").mode)
    assert.equal("link", fs.stat(folder .. "/link", { follow = false }).type)
    assert(fs.write(folder .. "/file", "secret", { mode = "600" }))
    assert.equal("600", fs.stat(folder .. "/file").mode)
  end)

  it("leaves the old file, and no other, when a write fails", function()
    local folder = folder_with "printf old >file"
    local code = 'print(select(3, require("evhost.fs").write(..., ("x"):rep(1e6))))'
    local options = { args = { folder .. "/file" }, before = "ulimit -f 100" }
    assert.equal("EFBIG\n", host.output(code, options))
    assert.same({ { "file" }, "old" }, { fs.list(folder), fs.read(folder .. "/file") })
  end)

  it("makes writes to one path in order, even those that were given up", function()
    local path = shell.folder() .. "/file"
    ev.timeout("1ms", fs.write, path, ("x"):rep(8e6))
    ev.group(function(group)
      for i = 1, 10 do
        group:spawn(fs.write, path, ("y"):rep(10 - i) .. i)
      end
    end)
    assert.equal("10", fs.read(path))
  end)

  it("describes a file", function()
    local folder = folder_with "printf abc >file && touch -d @1700000000.5 file"
    local info = assert(fs.stat(folder .. "/file"))
    assert.same({ "file", 3, 1700000000.5 }, { info.type, info.size, info.mtime })
    assert.equal("directory", fs.stat(folder).type)
  end)

  it("returns what went wrong", function()
    local folder = folder_with "printf abc >file && mkfifo fifo"
    local missing = folder .. "/missing"
    local message = ("read %s: no such file or directory"):format(missing)
    assert.same({ nil, message, "ENOENT" }, { fs.read(missing) })
    assert.equal("EISDIR", code_of(fs.read(folder)))
    assert.equal("EISDIR", code_of(fs.write(folder, "")))
    assert.equal("ESPIPE", code_of(fs.write(folder .. "/fifo", "")))
    assert.equal("ENOENT", code_of(fs.write(missing .. "/file", "")))
    assert.equal("ENOTDIR", code_of(fs.list(folder .. "/file")))
    assert.equal("EEXIST", code_of(fs.mkdir(folder .. "/file")))
    assert.equal("ENOENT", code_of(fs.rename(missing, folder .. "/other")))
    assert.equal("ENOENT", code_of(fs.remove(missing, { recursive = true })))
    assert.equal("ENOTEMPTY", code_of(fs.remove(folder)))
    assert.equal("EMSGSIZE", code_of(fs.read(folder .. "/file", { limit = 2 })))
    assert.equal("EMSGSIZE", code_of(fs.read("/dev/zero", { limit = 1e5 })))
    assert.equal("abc", fs.read(folder .. "/file", { limit = 3 }))
  end)

  it("makes, renames and removes folders", function()
    local folder = shell.folder()
    assert(fs.mkdir(folder .. "/a//b/c/") and fs.mkdir(folder .. "/a/b"))
    assert(fs.rename(folder .. "/a/b", folder .. "/b") and fs.remove(folder .. "/a/"))
    assert.same({ "/b directory", "/b/c directory" }, walked(folder))
  end)

  it("removes a tree, and nothing that its links lead to", function()
    local folder = folder_with "mkdir -p tree/a kept && touch kept/file tree/a/file \z
      && ln -s ../../kept tree/a/link && ln -s kept link"
    assert.equal("EINVAL", code_of(fs.remove(folder .. "/tree/..", { recursive = true })))
    assert(fs.remove(folder .. "/tree", { recursive = true }))
    assert(fs.remove(folder .. "/link/", { recursive = true }))
    assert.same({ "/kept directory", "/kept/file file" }, walked(folder))
  end)

  it("walks in order, and follows no link", function()
    local folder = folder_with "mkdir -p b/empty && touch .hidden b/f c && ln -s . loop"
    local expected = {
      "/.hidden file",
      "/b directory",
      "/b/empty directory",
      "/b/f file",
      "/c file",
      "/loop link",
    }
    assert.same(expected, walked(folder))
    assert.matches("walk .*/missing: no such file", raised(walked, folder .. "/missing"))
  end)

  it("walks a large folder while its entries are removed", function()
    local folder, count = folder_with "mkdir -p 0/inner && touch $(seq 600) last", 0
    for path in fs.walk(folder) do
      count = count + 1
      assert(fs.remove(path, { recursive = true }))
      os.remove(folder .. "/last")
    end
    assert.same({ 601, {} }, { count, fs.list(folder) })
  end)

  it("lets the loop run while a read blocks", function()
    local path = folder_with "mkfifo fifo" .. "/fifo"
    ev.after("10ms", shell.write, path, "late")
    assert.equal("late", fs.read(path))
  end)

  it("checks its arguments", function()
    assert.matches("path must be a string, got nil", raised(fs.read))
    assert.matches("zero byte", raised(fs.stat, "a\0b"))
    assert.matches("text must be a string", raised(fs.write, "a", {}))
    assert.matches("octal digits", raised(fs.write, "a", "", { mode = "rw" }))
    assert.matches("did you mean 'recursive'", raised(fs.remove, "a", { recurse = true }))
  end)

  it("changes nothing under evhost check", function()
    local folder = folder_with "touch file"
    for _, call in ipairs {
      "write('new', '')",
      "mkdir 'new'",
      "rename('file', 'new')",
      "remove 'file'",
    } do
      local code = "local fs = require 'evhost.fs'; assert(fs.read 'file'); fs." .. call
      local result = host.run(code, { flags = { "check" }, cwd = folder })
      assert.matches(
        "script.lua:1: fs.%a+ is refused under 'evhost check'",
        result.stderr .. result.stdout
      )
    end
    assert.same({ "file" }, fs.list(folder))
  end)

  it("is held back at the top level of an isolated run, and works in the run", function()
    local folder = shell.folder()
    host.output(
      [[
        local fs = require "evhost.fs"
        assert(fs.write("top level of " .. ev.mode, ""))
        local job = ev.job { name = "j", every = "1h", isolate = true, run = function()
          assert(fs.write("job", ""))
        end }
        ev.spawn(function() job:trigger():join(); ev.exit() end)
      ]],
      { cwd = folder }
    )
    assert.same({ "job", "top level of script" }, fs.list(folder))
  end)
end)
