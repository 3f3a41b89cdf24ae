// ev.stats and ev.handles.
#pragma once

#include "lua/state.h"

extern const luaL_Reg STATS_FUNCTIONS[];
