// Ends a job's run from within, in a way that its code cannot catch: at once, or when all that it
// waits for is durable. Its coroutines are closed, so only their <close> handlers run.
#pragma once

#include "native/tasks/group.h"

// Has the run looked at once the running fiber stops.
static inline void suspend_consider(Loop *loop, Group *run) {
  if (run->may_suspend && list_is_empty(&run->idle_check.link))
    loop_enqueue(loop, &run->idle_check);
}

extern const luaL_Reg SUSPEND_INTERNALS[];
