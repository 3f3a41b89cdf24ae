local host = require "spec.support.host"
local processes = require "spec.support.processes"
local shell = require "spec.support.shell"

local function output(code, options)
  return host.output(processes.HELPERS .. code, options)
end

local function failure(command)
  return output(("print(select(2, pcall(function() ev.exec %s end)))"):format(command))
end

describe("ev.exec", function()
  for _, plain in ipairs { false, true } do
    it("returns the code and both outputs" .. (plain and " under plain Lua" or ""), function()
      local code = [[
        local r = ev.exec { "sh", "-c", "echo $0 $1; echo err >&2", "a b", 7 }
        print(r.code, r.signal, r.stdout, r.stderr)]]
      assert.equal("0\tnil\ta b 7\n\terr\n\n", output(code, { plain = plain }))
    end)
  end

  it("lets timers run meanwhile", function()
    local code = [[
      local flag = arg[1]
      ev.after(0.01, function() io.open(flag, "w"):close() end)
      print(ev.exec { "sh", "-c", 'until [ -e "$0" ]; do sleep 0.01; done', flag }.code)]]
    assert.equal("0\n", output(code, { args = { shell.folder() .. "/flag" } }))
  end)

  it("raises at the caller's line, with the end of stderr", function()
    local message = failure [[{ "sh", "-c", "seq 100000 >&2; exit 3" }]]
    assert.matches("script.lua:1: 'sh' exited with status 3: 99991\n.*100000\n$", message)
  end)

  it("returns a failure and a death by signal when check is false", function()
    local code = [[
      print(ev.exec { "sh", "-c", "exit 3", check = false }.code)
      local r = ev.exec { "sh", "-c", "kill -9 $$", check = false }
      print(r.code, r.signal)]]
    assert.equal("3\n137\tSIGKILL\n", output(code))
    assert.matches("'sh' was killed by SIGKILL", failure [[{ "sh", "-c", "kill -9 $$" }]])
  end)

  it("names what kept the program from starting", function()
    local text = shell.write(shell.folder() .. "/text", "echo hello\n")
    assert.matches("cannot run 'no%-such%-thing': no such file", failure '{ "no-such-thing" }')
    assert.matches("there is no shell", failure '{ "ls -l" }')
    assert.matches("permission denied", failure(("{ %q }"):format(text)))
    assert.matches("'true': /no/where: no such", failure '{ "true", cwd = "/no/where" }')
    assert.matches("/no/in: no such", failure '{ "cat", stdin = { file = "/no/in" } }')
    assert.matches("^nil\t.*\tENOENT\n", output 'print(ev.exec { "no-such", check = false })')
  end)

  it("says what is wrong with a script's first line", function()
    for text, message in pairs {
      ["echo hello\n"] = "nor a script with a #! line\tENOEXEC",
      ["#!/bin/sh\r\necho hello\r\n"] = "its #! line ends in CRLF",
      ["#! /no/such -x\n"] = 'its #! line names "/no/such"',
    } do
      local folder = shell.folder()
      os.execute("chmod +x " .. shell.write(folder .. "/tool", text))
      local code = 'print(ev.exec { "./tool", cwd = arg[1], check = false })'
      assert.matches(message, output(code, { args = { folder } }), 1, true)
    end
  end)

  it("runs the command as it was at the call", function()
    local code = [[
      local shared = { "sh", "-c", "echo $0 $N", env = {} }
      for i = 1, 2 do
        ev.spawn(function()
          shared[4], shared.env.N = i, i
          assert(ev.exec(shared).stdout == i .. " " .. i .. "\n")
          print "right"
        end)
      end]]
    assert.equal("right\nright\n", output(code))
  end)

  it("lets timers run while many start at once", function()
    local code = [[
      for _ = 1, 100 do ev.spawn(ev.exec, { "sleep", 100 }) end
      local timer
      timer = ev.every(0.001, function()
        if ev.stats().processes == 0 then return end
        print(ev.stats().processes < 100)
        timer:cancel()
        ev.exit()
      end)]]
    assert.equal("true\n", output(code))
  end)

  it("gives no stale PWD", function()
    local code = [[
      for _, cwd in ipairs { "/usr", ".." } do
        io.write(ev.exec { "printenv", "PWD", cwd = cwd, check = false }.stdout)
      end]]
    assert.equal("/usr\n", output(code))
  end)

  it("loses nothing when both outputs go to one file", function()
    local file = shell.write(shell.folder() .. "/log", "old\n")
    local code = [[
      local log = { file = arg[1] }
      ev.exec { "sh", "-c", "echo a >&2; echo b; echo c >&2", stdout = log, stderr = log }]]
    output(code, { args = { file } })
    assert.equal("a\nb\nc\n", shell.read(file))
  end)

  it("refuses mistakes", function()
    for command, message in pairs {
      ['"ls -l"'] = "expected a table",
      ["{}"] = "no program",
      ['{ "echo", nil, "x" }'] = "item 2 of the command must be a string, got nil",
      ['{ "echo", "a\\0b" }'] = "zero byte",
      ['{ "true", timeot = 1 }'] = "did you mean 'timeout'",
      ['{ "true", timeout = "soon" }'] = "'timeout' must be a duration",
      ['{ "true", env = { "A=1" } }'] = "not the name of a variable",
      ['{ "true", env = { A = {} } }'] = "env.A must be a string",
      ['{ "true", stdout = { path = "x" } }'] = "unknown option 'path'",
      ['{ "true", stderr = "log.txt" }'] = "a file is { file = path }",
      ['{ "sort", stdin = { file = "x" }, stdout = { file = "x" } }'] = "is also an output",
      ['{ { "true" }, "cat" }'] = "stage 2 of the pipeline",
    } do
      assert.matches(message, failure(command), 1, true)
    end
  end)

  it("takes a folder, and changes to the environment, whose PATH it searches", function()
    local folder = shell.folder()
    shell.write(folder .. "/tool", '#!/bin/sh\necho "$PWD $KEPT $ADDED ${GONE-unset}"\n')
    os.execute("chmod +x " .. folder .. "/tool")
    local code = [[
      local env = { PATH = "/none:" .. arg[1], ADDED = 2, GONE = false }
      io.write(ev.exec { "tool", cwd = "/usr", env = env }.stdout)]]
    local options = { args = { folder }, env = { KEPT = "1", GONE = "3" } }
    assert.equal("/usr 1 2 unset\n", output(code, options))
  end)

  it("moves large input and both outputs at once", function()
    local code = [[
      local text = ("0123456789abcdef"):rep(1 << 19)
      local r = ev.exec { "sh", "-c", "{ tee /dev/fd/3; } 3>&2", stdin = text }
      print(r.stdout == text, r.stderr == text)
      print(ev.exec { "true", stdin = text }.code)]]
    assert.equal("true\ttrue\n0\n", output(code))
  end)

  it("gives the child no input unless asked to", function()
    local code = [[
      print(ev.exec { "cat" }.stdout, ev.exec { "cat", stdin = io.stdin }.stdout)]]
    assert.equal("\tours\n", output(code, { stdin = "ours" }))
  end)

  it("redirects to files, to our own output, and to nowhere", function()
    local code = [[
      local file = arg[1]
      ev.exec { "echo", "old", stdout = { file = file } }
      ev.exec { "echo", "one", stdout = { file = file } }
      ev.exec { "sh", "-c", "echo two >&2", stderr = { file = file, append = true } }
      io.write("first ")
      ev.exec { "cat", stdin = { file = file }, stdout = io.stdout }
      io.write(ev.exec { "sh", "-c", "echo a; echo b >&2; echo c", stderr = "stdout" }.stdout)
      io.write(ev.exec { "echo", "lost", stdout = false }.stdout)]]
    assert.equal("first one\ntwo\na\nb\nc\n", output(code, { args = { shell.folder() .. "/f" } }))
  end)

  it("passes lines to a function that may wait, and cuts endless ones", function()
    local code = [[
      local function show(line) ev.sleep(0.1) print("<" .. line .. ">") end
      ev.exec { "printf", "a\n\nb\nlast", stdout = show }
      local pieces, text = {}, "a" .. ("é"):rep(100000)
      ev.exec { "cat", stdin = text, stdout = function(piece)
        assert(#piece <= 65536 and utf8.len(piece))
        pieces[#pieces + 1] = piece
      end }
      print(#pieces, table.concat(pieces) == text)]]
    assert.equal("<a>\n<>\n<b>\n<last>\n4\ttrue\n", output(code))
  end)

  it("ends the command if the function fails", function()
    local code = [[
      print(pcall(ev.exec, { "yes", stdout = function() error("enough", 0) end }))
      print(children())]]
    assert.equal("false\tenough\n\n", output(code))
  end)

  it("stops at the limit on captured output", function()
    assert.matches("stdout of 'yes' is over the limit of 100000", failure '{ "yes", limit = 1e5 }')
    local code = [[
      print(#ev.exec { "head", "-c", 1000, "/dev/zero", limit = 1000 }.stdout)
      print((select(3, ev.exec { "head", "-c", 1001, "/dev/zero", limit = 1000, check = false })))]]
    assert.equal("1000\nEMSGSIZE\n", output(code))
  end)

  it("runs pipelines, which fail if any stage does", function()
    local code = [[
      io.write(ev.exec { { "cat" }, { "sort" }, { "tr", "a-z", "A-Z" }, stdin = "b\na\n" }.stdout)
      io.write(ev.exec { { "yes" }, { "head", "-n", 1 } }.stdout)
      print(ev.exec { { "head", "-c", 5000000, "/dev/zero" }, { "wc", "-c" } }.stdout)]]
    assert.equal("A\nB\ny\n5000000\n\n", output(code))
    local message = failure [[{ { "sh", "-c", "echo bad >&2; exit 4" }, { "cat" } }]]
    assert.matches("'sh' (stage 1) exited with status 4: bad", message, 1, true)
    code = [[pcall(ev.exec, { { "sleep", 100 }, { "no-such" } }) print(children())]]
    assert.equal("\n", output(code))
  end)

  it("is refused by the commands that must have no effects", function()
    local code = [[
      ev.mode = "check" print(pcall(ev.exec, { "true" }))
      ev.mode = "next" print(pcall(ev.process, { "true" }))]]
    assert.matches("^false\t.*ev.exec is refused.*ev.mode.*ev.process is", output(code))
  end)

  it("takes ok_codes for success, in any stage, but never for a kill", function()
    local code = [[
      local function sh(text) return { "sh", "-c", text } end
      print(ev.exec { "sh", "-c", "exit 24", ok_codes = { 24 } }.code)
      print(ev.exec { sh "exit 24", sh "echo on", ok_codes = { 24 } }.stdout)
      print(pcall(ev.exec, { sh "exit 3", sh "exit 24", ok_codes = { 24 } }))
      print((pcall(ev.exec, { "sh", "-c", "kill $$", ok_codes = { 143 } })))]]
    assert.equal("24\non\n\nfalse\t'sh' (stage 1) exited with status 3\nfalse\n", output(code))
    assert.matches("list of exit statuses", failure '{ "true", ok_codes = { "1" } }')
  end)

  it("passes a progress bar on at each CR, however its output is cut", function()
    local code = [[
      local Output = require "evhost.process.output"
      local text = "\ra\rb\r\r\nc\r\n\r\n\nd"
      for size = 1, #text do
        local lines = {}
        local reader = Output.new(nil, function(line) lines[#lines + 1] = line end, true)
        for at = 1, #text, size do reader:take(text:sub(at, at + size - 1)) end
        reader:flush()
        assert(table.concat(lines, "|") == "a|b|c|||d", size)
      end
      local task
      task = ev.spawn(ev.exec, { "sh", "-c", "printf 'step\\r'; sleep 100", progress = true,
        stdout = function(line) print(line) task:cancel() end })]]
    assert.equal("step\n", output(code))
  end)

  it("gives its run the end of what it captured, if the script does not get that", function()
    local code = [[
      local contain = require("evhost.internal").contain
      local run = {}
      function run:_keep(text) print(#text < 17000, text:match "^.-:", text:sub(-4)) end
      local function try(text, check)
        print((contain(nil, function()
          ev.group(function(g) g:spawn(ev.exec, { "sh", "-c", text, check = check }) end)
        end, run)))
      end
      try("seq 99999; echo oops >&2; exit 1")
      try("echo fine")
      try("echo seen; exit 1", false)
      contain(nil, function()
        ev.spawn(ev.exec, { "sh", "-c", "echo slow; echo >&2; sleep 100",
          stderr = function() ev.spawn(error, "stop") end })
      end, run)]]
    local expected = "true\t'sh' wrote to stdout:\t9999\n"
      .. "true\t'sh' wrote to stderr:\toops\nfailed\n"
      .. "ok\nok\ntrue\t'sh' wrote to stdout:\tslow\n"
    assert.equal(expected, output(code))
  end)

  it("runs as another user, or says why it can't", function()
    assert.matches("there is no user 'no%-one'", failure '{ "id", user = "no-one" }')
    local command = [[{ "sh", "-c", "echo $(id -un) $(id -G) $HOME $LOGNAME", user = "daemon" }]]
    if shell.capture "id -u" == "0\n" then
      local expected = shell.capture "echo daemon $(id -G daemon) ~daemon daemon"
      assert.equal(expected, output(("io.write(ev.exec %s.stdout)"):format(command)))
    else
      assert.matches("only root can run a command as 'daemon'", failure(command))
    end
  end)
end)
