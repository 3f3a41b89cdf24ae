// ev.watch_path: tells of changes to a path once they have settled, each name once.
#pragma once

#include "native/loop/state.h"

extern const HandleClass PATH_WATCHER_CLASS;
extern const luaL_Reg PATH_WATCHER_FUNCTIONS[];

// watch_path_at_once(path, fn) does not wait for changes to settle.
extern const luaL_Reg PATH_WATCHER_INTERNALS[];
