// ev.stats and ev.handles.
#pragma once

#include "native/loop/state.h"

extern const luaL_Reg STATS_FUNCTIONS[];
