-- Options for spec.support.host under which names resolve as resolver.c says.
local preload = require "spec.support.preload"

return function(answer)
  return { env = { LD_PRELOAD = preload("resolver"), RESOLVER = answer } }
end
