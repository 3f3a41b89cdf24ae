// The timeouts, shields and groups that a fiber is inside, which decide whether it is cancelled.
#pragma once

#include "native/loop/state.h"

struct Scope {
  Scope *outer;
  Fiber *fiber;
  lua_State *thread; // the coroutine that entered it
  Group *group;
  Deadline timer;
  int depth;
  bool is_shield, is_cancelled, is_timing;
  bool is_timeout, is_step; // a run cannot be suspended inside these
};

// Raises if one more scope would be too deep. Otherwise returns its depth.
int scope_check_depth(lua_State *L, const Loop *loop);

// Scopes are C memory, since a script can empty a waiting fiber's stack with coroutine.close.
Scope *scope_enter(lua_State *L, Loop *loop);
void scope_leave(Loop *loop, Scope *scope);

// Cancels the scope after `delay`; a group's counts as timed out.
void scope_set_timeout(Loop *loop, Scope *scope, Nanos delay);
void scope_cancel(Loop *loop, Scope *scope);

// True if a scope inside the innermost shield is cancelled, or with no shield, the fiber itself.
bool scopes_are_cancelled(const Fiber *fiber);

// Calls the function below `argument_count` values in a pcall, with a message handler at index 1,
// and goes on in `then`. Only a wait may yield across it: scopes must nest.
int scope_call(lua_State *L, Loop *loop, int argument_count, lua_KContext context,
               lua_KFunction then);

// Calls the function at index 1 with all that follows it, and then leaves the innermost scope.
int scope_call_all(lua_State *L, Loop *loop);

// Leaves every scope of a fiber that will not unwind.
void scopes_abandon(Loop *loop, Fiber *fiber);

// As Lua closes: first each fiber's scopes, then the pool.
void scopes_discard(Loop *loop, Fiber *fiber);
void scopes_free(Loop *loop);

extern const luaL_Reg SCOPE_FUNCTIONS[];
