// Says where tasks are.
#pragma once

#include "native/loop/state.h"

// Pushes the traceback of a fiber, through all the coroutines that it waits in.
void inspect_push_traceback(lua_State *L, const Fiber *fiber);

// True while the main chunk is in a wait of its own, and not just running the loop.
bool inspect_main_chunk_waits(const Loop *loop);

extern const luaL_Reg INSPECT_INTERNALS[];
