// Remembers the hooks that a script sets with debug.sethook. overrun.c displaces them from a signal
// handler, where it may not ask Lua what was there.
#pragma once

#include "native/loop/state.h"

void debug_hooks_install(lua_State *L, Loop *loop);

// Gives the running thread the hook that the script last set on it, or none.
void debug_hooks_restore(lua_State *L, const Loop *loop);
