// Runs Lua for the loop. Every task and callback runs on a fiber, so that any of them can wait;
// a fiber whose function has returned goes back to a pool, so one that never waits costs no new
// coroutine. The main chunk is the fiber `loop->root`, which waits by running the loop.
#pragma once

#include "native/loop/state.h"

void fiber_init(Fiber *fiber, Loop *loop, lua_State *thread);

// The dispatcher sees to a spare before it takes up any work, so that fiber_take cannot fail
// halfway. This may run finalizers.
void fiber_add_spare(Loop *loop);

// A fiber for `origin`, which may be NULL. Push a function and its arguments on its thread, then
// call fiber_start.
Fiber *fiber_take(Loop *loop, Handle *origin, Group *owner);

// The same, with the function and arguments that the active handle holds already pushed.
Fiber *fiber_take_for(Loop *loop, Handle *handle, Group *owner);

// Runs it until it waits or ends.
void fiber_start(Loop *loop, Fiber *fiber);

// Runs a woken fiber.
void fiber_continue(Loop *loop, Runnable *runnable);

void fiber_set_unref(Loop *loop, Fiber *fiber, bool is_unref);

// Ends the waits of all fibers, and then frees them, as Lua closes.
void fibers_release(Loop *loop);
void fibers_free(Loop *loop);
