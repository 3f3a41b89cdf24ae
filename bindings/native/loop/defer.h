// Calls that run soon, and have no handle.
#pragma once

#include "native/loop/state.h"

// Pops a function and its arguments, `value_count` in all, and adds their call to `queue`.
void defer_call(lua_State *L, Loop *loop, int value_count, Link *queue);

void defers_free(Loop *loop);

extern const luaL_Reg DEFER_FUNCTIONS[];
