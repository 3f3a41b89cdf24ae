-- The examples of the manual. A fence's info string says what is asked of its code:
--   lua         a whole script, which `evhost check` accepts
--   lua run     it runs in an empty folder, and prints what its `-->` comments say, in order
--   lua syntax  a fragment, which compiles
local host = require "spec.support.host"
local shell = require "spec.support.shell"

local function examples(page)
  local found, text = {}, shell.read(page)
  for at, indent, kind, code in text:gmatch("()\n( *)```lua *([^\n]*)(\n.-\n) *```") do
    local line = select(2, text:sub(1, at):gsub("\n", "")) + 1
    found[#found + 1] = { line = line, kind = kind, code = code:gsub("\n" .. indent, "\n"):sub(2) }
  end
  return found
end

local function output_of(code, ...)
  local folder = shell.folder()
  local argv = { host.path, ... }
  argv[#argv + 1] = shell.write(folder .. "/example.lua", code)
  local result = shell.run(argv, { cwd = folder, env = { XDG_STATE_HOME = folder } })
  assert.equal(0, result.code, result.stdout .. result.stderr)
  return result.stdout
end

local CHECKS = {
  [""] = function(code)
    output_of(code, "check")
  end,
  syntax = function(code)
    assert(load(code))
  end,
  run = function(code)
    local output, from = output_of(code), 1
    for expected in code:gmatch("%-%-> ([^\n]*)") do
      local _, last = output:find(expected, from, true)
      assert(last, ("%q is not next in:\n%s"):format(expected, output))
      from = last + 1
    end
  end,
}

local function headings(page)
  local anchors = {}
  for title in shell.read(page):gmatch("\n#+ ([^\n]+)") do
    anchors[title:lower():gsub("[^%w _-]", ""):gsub(" ", "-")] = true
  end
  return anchors
end

for page in shell.capture("ls *.md docs/*.md"):gmatch("[^\n]+") do
  describe(page, function()
    for _, example in ipairs(examples(page)) do
      it("has a working example at line " .. example.line, function()
        assert(CHECKS[example.kind], "unknown kind of example")(example.code)
      end)
    end

    it("links only to files and headings that exist", function()
      for file, anchor in shell.read(page):gmatch("%]%(([^):#]*)#?([^):]*)%)") do
        local path = file == "" and page or page:match("^(.-)[^/]*$") .. file
        assert(io.open(path), "no file " .. file):close()
        assert(anchor == "" or headings(path)[anchor], "no heading " .. anchor)
      end
    end)
  end)
end
