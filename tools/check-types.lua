-- Usage: lua5.4 tools/check-types.lua FILE...
-- Runs lua-language-server on the project, and reports what it finds in the given files.
local json = require "cjson"

local scratch = assert(io.popen "mktemp -d"):read "l"
local server = assert(io.popen(table.concat({
  "lua-language-server --check=. --checklevel=Warning --check_format=json",
  "--check_out_path=" .. scratch .. "/check.json",
  "--logpath=" .. scratch,
  "--metapath=" .. scratch .. "/meta 2>&1",
}, " ")))
local chatter = server:read "a"
server:close()
local report = io.open(scratch .. "/check.json")
local findings = report and json.decode(report:read "a")
os.execute("rm -rf " .. scratch)
if not findings then
  io.stderr:write("lua-language-server made no report:\n", chatter)
  os.exit(1)
end

local clean = true
for _, path in ipairs(arg) do
  for uri, problems in pairs(findings) do
    if uri:sub(-#path - 1) == "/" .. path then
      clean = false
      for _, problem in ipairs(problems) do
        local line = problem.range.start.line + 1
        print(("%s:%d: (%s) %s"):format(path, line, problem.code, problem.message))
      end
    end
  end
end
os.exit(clean)
