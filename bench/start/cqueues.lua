assert(require("cqueues").new():wrap(print, "done=1"):loop())
