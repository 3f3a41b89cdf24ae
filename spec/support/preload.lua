-- Builds spec/support/NAME.c as a library, for a spec to put in LD_PRELOAD.
local shell = require "spec.support.shell"

local libraries = {}

return function(name)
  if not libraries[name] then
    libraries[name] = ("%s/%s.so"):format(shell.folder(), name)
    local command = "cc -O2 -D_GNU_SOURCE -shared -fPIC spec/support/%s.c -ldl -o %s"
    assert(os.execute(command:format(name, libraries[name])))
  end
  return libraries[name]
end
