-- What the process of an isolated run executes: it installs the host's snapshot, and hands over.
local wire = require "evhost.process.wire"

local _, standard_output = wire.receive()
local snapshot = assert(wire.receive(), "this file is for evhost to run, for an isolated job")
package.path, package.cpath = snapshot[1], snapshot[2]
for at = 5, #snapshot, 2 do
  local name, code = snapshot[at], snapshot[at + 1]
  package.preload[name] = function()
    return assert(load(code))(name, package.searchpath(name, package.path))
  end
end
rawset(_G, "arg", assert(load(snapshot[3]))())
return require "evhost.jobs.isolate.child"(assert(load(snapshot[4])), standard_output)
