// Errors on their way out: the traceback that goes with each, and what an uncaught one does.
#pragma once

#include "native/loop/state.h"

// How a fiber ended. Unless all went well, its error is on top of the dispatcher's stack.
typedef struct {
  Anchor traceback; // whoever takes the error takes this too
  bool is_cancelled, is_unhandled;
} Ending;

void errors_open(lua_State *L, Loop *loop);

static inline bool errors_is_failure(int status) {
  return status != LUA_OK && status != LUA_YIELD;
}

bool errors_is_cancellation(lua_State *L, const Loop *loop, int index);

// Pushes the traceback of `thread`, less the nameless C frames at the bottom, which are ours.
void errors_push_stack(lua_State *L, lua_State *thread, int level);

// The message handler of our pcalls. It leaves the error as it is, and gives the running fiber the
// traceback.
int errors_trace(lua_State *L);

// Raises the error on top of the stack, keeping the traceback that the fiber has.
int errors_rethrow(lua_State *L, Fiber *fiber);

// Moves a traceback to `*to`, in place of any that was there.
void errors_move_traceback(Loop *loop, Anchor *from, Anchor *to);

// Pushes a traceback, or "" for 0, and drops its anchor.
void errors_push_traceback(lua_State *L, Loop *loop, Anchor *traceback);

// For an error that nothing else took: on_error gets it, or it is fatal.
void errors_report(Loop *loop, Ending *ending);

// Logs the error and the traceback on top of the stack, and pops them.
void errors_log(lua_State *L);

// Pops an error and its traceback. The host logs them and shuts down; plain Lua raises the error
// where the main chunk waits.
void errors_fail(lua_State *L, Loop *loop);

// Wakes the parked root to raise the failure that errors_fail left.
void errors_deliver_failure(Loop *loop);

void errors_warn_of_swallowing(lua_State *L, lua_State *thread);
void errors_root_swallows(lua_State *L, Loop *loop);

extern const luaL_Reg ERROR_FUNCTIONS[];
