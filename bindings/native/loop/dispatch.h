// The loop itself: what runs next, and when to sleep.
#pragma once

#include "native/loop/state.h"

// Runs the loop for the parked root fiber. Never raises.
void dispatch_until_root_wakes(Loop *loop);

// ev.run, for the host, which calls it with no upvalue once the script has returned.
int dispatch_run_to_end(lua_State *L);

extern const luaL_Reg DISPATCH_FUNCTIONS[], DISPATCH_INTERNALS[];
