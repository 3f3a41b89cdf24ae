local ev = require "evhost"
ev.defer(print, "done=1")
ev.run()
