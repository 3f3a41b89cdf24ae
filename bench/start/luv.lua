local uv = require "luv"
local timer = uv.new_timer()
timer:start(0, 0, function()
  print "done=1"
  timer:close()
end)
uv.run()
