// Deals with Lua code that doesn't return to the loop: the host warns of it after a second, and a
// run that is past its timeout is stopped. A kernel timer sets a hook only when one of these is
// due, since a hook that is always on halves the speed of Lua.
#pragma once

#include "native/loop/state.h"

// Raises if the kernel refuses the timer.
void overrun_open(lua_State *L, Loop *loop);

// Starts the second after which the host warns.
void overrun_after_poll(Loop *loop);
void overrun_before_sleep(Loop *loop, Nanos wakes_at);

// The running fiber belongs to this owner, which may have a timeout.
void overrun_watch(Loop *loop, const Group *owner);

// Runs the <close> handlers of a thread that will not go on, and stops any that spin.
void overrun_close_thread(Loop *loop, lua_State *thread);

// Makes the thread look at the time before it runs any more Lua.
void overrun_hook(Loop *loop, lua_State *thread);
