-- Scratch files and child processes for specs, with nothing of evhost behind them.
local socket = require "socket"

local shell = {}

function shell.quote(word)
  return "'" .. tostring(word):gsub("'", "'\\''") .. "'"
end

function shell.read(path)
  local file <close> = io.open(path, "rb")
  return file and file:read("a")
end

function shell.write(path, text, mode)
  local file <close> = assert(io.open(path, mode or "wb"))
  assert(file:write(text))
  return path
end

-- Standard output, and the exit status.
function shell.capture(command)
  local pipe = assert(io.popen(command))
  local output = pipe:read("a")
  local _, how, number = pipe:close()
  return output, how == "signal" and 128 + number or number
end

local root, folders = nil, 0

-- A new folder, removed when the specs end.
function shell.folder()
  root = root
    or setmetatable({ path = shell.capture("mktemp -d"):match("[^\n]+") }, {
      __gc = function(self)
        os.execute("rm -rf " .. shell.quote(self.path))
      end,
    })
  folders = folders + 1
  local path = ("%s/%d"):format(root.path, folders)
  assert(os.execute("mkdir " .. shell.quote(path)))
  return path
end

-- Polls until `condition` gives something, which it returns.
function shell.eventually(condition, what, seconds)
  local deadline = socket.gettime() + (seconds or 30)
  repeat
    local result = condition()
    if result then
      return result
    end
    socket.sleep(0.005)
  until socket.gettime() > deadline
  error("timed out waiting for " .. (what or "a condition"), 2)
end

local Child = {}
Child.__index = Child

function Child:stdout()
  return shell.read(self.folder .. "/stdout") or ""
end

function Child:stderr()
  return shell.read(self.folder .. "/stderr") or ""
end

-- Waits until the pattern is in its output, and returns the match.
function Child:await(pattern)
  return shell.eventually(function()
    return self:stdout():match(pattern) or self:stderr():match(pattern)
  end, ("%q"):format(pattern))
end

function Child:signal(name)
  os.execute(("kill -s %s %d 2>/dev/null"):format(name, self.pid))
end

-- { code, stdout, stderr }, where death by a signal is 128 plus its number.
function Child:wait()
  if not self.result then
    local _, how, number = self.pipe:close()
    local code = how == "signal" and 128 + number or number
    self.result = { code = code, stdout = self:stdout(), stderr = self:stderr() }
  end
  return self.result
end

function Child:__close()
  if not self.result then
    self:signal("KILL")
    self:wait()
  end
end

-- Options: env (a table), cwd, stdin (text), before (shell code, such as a ulimit).
function shell.start(argv, options)
  options = options or {}
  local folder = shell.folder()
  local steps = { "echo $$", "cd " .. shell.quote(options.cwd or "."), options.before }
  for name, value in pairs(options.env or {}) do
    steps[#steps + 1] = ("export %s=%s"):format(name, shell.quote(value))
  end
  local words = {}
  for i, word in ipairs(argv) do
    words[i] = shell.quote(word)
  end
  local stdin = options.stdin and shell.write(folder .. "/stdin", options.stdin) or "/dev/null"
  table.insert(steps, 2, ("exec <%s >%s/stdout 2>%s/stderr"):format(stdin, folder, folder))
  steps[#steps + 1] = "exec " .. table.concat(words, " ")
  local pipe = assert(io.popen(table.concat(steps, " && ")))
  return setmetatable({ pipe = pipe, pid = pipe:read("n"), folder = folder }, Child)
end

function shell.run(argv, options)
  return shell.start(argv, options):wait()
end

return shell
