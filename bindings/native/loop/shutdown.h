// The orderly end: the hooks, one at a time; then cancelling all that is left; then the exit.
#pragma once

#include "native/loop/state.h"

// Harmless when it has begun, except that a failure replaces an exit code of 0.
void shutdown_begin(Loop *loop, int exit_code);

// The dispatcher calls this between turns. True if it made something ready.
bool shutdown_progress(Loop *loop);

// Gives up on what the shutdown is waiting for.
void shutdown_advance(Loop *loop);

// For the host, once the script has ended: runs the shutdown through, and exits.
int shutdown_finish(lua_State *L);

void shutdown_abandon_root(lua_State *L, Loop *loop);

// When memory is too short even to shut down.
_Noreturn void shutdown_give_up(void);

// Drops all but the first `most` of the script's hooks, and returns how many are left.
lua_Integer shutdown_keep_hooks(lua_State *L, const Loop *loop, lua_Integer most);

extern const luaL_Reg SHUTDOWN_FUNCTIONS[], SHUTDOWN_INTERNALS[];
