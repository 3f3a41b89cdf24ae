// Lets a task wait inside a coroutine of the script's own, such as a library's generator.
//
// A wait yields only the coroutine that it is in. So our coroutine.resume and coroutine.wrap pass
// such a yield on to the loop, and resume the coroutine again when the task wakes. The script sees
// none of that.
#pragma once

#include "native/loop/state.h"

// Replaces resume, wrap and yield in Lua's coroutine library.
void coroutines_install(lua_State *L, Loop *loop);

// For one of the coroutines that a waiting fiber is in, the next one inward. NULL for the last.
lua_State *coroutines_inside(const Fiber *fiber, lua_State *thread);

extern const char STRAY_YIELD[];
