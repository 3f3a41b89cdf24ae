// ev.watch and ev.wait.
#pragma once

#include "native/loop/state.h"

extern const HandleClass WATCHER_CLASS;
extern const luaL_Reg WATCH_FUNCTIONS[];

static inline Loop *loop_of_fds(FdTable *table) {
  return CONTAINER(table, Loop, fds);
}
