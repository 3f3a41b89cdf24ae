-- Options for spec.support.host under which names resolve as resolver.c says.
local shell = require "spec.support.shell"

local library

return function(answer)
  if not library then
    library = shell.folder() .. "/resolver.so"
    assert(os.execute("cc -D_GNU_SOURCE -shared -fPIC spec/support/resolver.c -ldl -o " .. library))
  end
  local asan = (os.getenv("ASAN_OPTIONS") or "") .. ":verify_asan_link_order=0"
  return { env = { LD_PRELOAD = library, RESOLVER = answer, ASAN_OPTIONS = asan } }
end
