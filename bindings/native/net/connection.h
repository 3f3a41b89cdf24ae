// The task of a connection that a server has accepted, and what a shutdown needs to know of it.
#pragma once

#include "native/tasks/boundary.h"

// The task's function. It takes the script's function, the stream and the peer's address.
int connection_run(lua_State *L);

// True if the error on top of the stack, from a task or callback of the connection, only says that
// the peer has left. `origin` is the handle whose code raised it, or NULL.
bool connection_explains_error(lua_State *L, Boundary *connection, const Handle *origin);

// A shutdown hook. It takes a duration, and waits up to that long while any connection is at work.
int connections_await_work(lua_State *L);

extern const luaL_Reg CONNECTION_INTERNALS[];
