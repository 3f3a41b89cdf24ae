// ev.now and ev.time, and the virtual clock that can stand behind them in tests.
#pragma once

#include "lua/state.h"

extern const luaL_Reg CLOCK_FUNCTIONS[], CLOCK_INTERNALS[];
