// ev.now and ev.time, and the virtual clock that can stand behind them in tests.
#pragma once

#include "native/loop/state.h"

extern const luaL_Reg CLOCK_FUNCTIONS[], CLOCK_INTERNALS[];
