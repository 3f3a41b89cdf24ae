#include "native/tasks/scope.h"

#include <stdlib.h>

#include "native/loop/arguments.h"
#include "native/loop/errors.h"
#include "native/process/process.h"
#include "native/tasks/group.h"
#include "native/tasks/wait.h"

// Lua's own limit counts only the calls since the last wait, and unwinding takes quadratic time.
int scope_check_depth(lua_State *L, const Loop *loop) {
  enum { DEEPEST = 1000 };
  int depth = loop->current->scope ? loop->current->scope->depth + 1 : 1;
  if (depth > DEEPEST) luaL_error(L, "over %d nested timeouts, shields and groups", DEEPEST);
  return depth;
}

Scope *scope_enter(lua_State *L, Loop *loop) {
  int depth = scope_check_depth(L, loop);
  Fiber *fiber = loop->current;
  Scope *scope = loop->spare_scopes;
  if (scope)
    loop->spare_scopes = scope->outer;
  else if (!(scope = malloc(sizeof *scope)))
    raise_out_of_memory(L);
  *scope = (Scope){.outer = fiber->scope, .fiber = fiber, .thread = L, .depth = depth};
  fiber->scope = scope;
  return scope;
}

static void pop(Loop *loop, Scope *scope) {
  scope->fiber->scope = scope->outer;
  scope->outer = loop->spare_scopes;
  loop->spare_scopes = scope;
}

static void stop_timing(Loop *loop, Scope *scope) {
  deadline_stop(&scope->timer);
  loop->event_sources -= scope->is_timing;
  scope->is_timing = false;
}

static void on_timeout(Loop *loop, Deadline *timer) {
  Scope *scope = CONTAINER(timer, Scope, timer);
  stop_timing(loop, scope);
  if (scope->group)
    group_time_out(loop->dispatcher, loop, scope->group);
  else
    scope_cancel(loop, scope);
}

void scope_set_timeout(Loop *loop, Scope *scope, Nanos delay) {
  if (delay == NEVER) return;
  deadline_start(loop, &scope->timer, delay, on_timeout);
  scope->is_timing = true;
  loop->event_sources++;
}

void scope_leave(Loop *loop, Scope *scope) {
  Fiber *fiber = scope->fiber;
  stop_timing(loop, scope);
  if (!list_is_empty(&fiber->processes)) processes_leave_scope(loop, scope);
  pop(loop, scope);
  if (!scope->is_shield && !scope->is_cancelled) return;
  wait_update_cancellation(loop, fiber);
  if (scope->is_cancelled && !fiber->must_stop) fiber->swallowed = 0;
}

void scope_cancel(Loop *loop, Scope *scope) {
  scope->is_cancelled = true;
  wait_update_cancellation(loop, scope->fiber);
}

bool scopes_are_cancelled(const Fiber *fiber) {
  for (const Scope *scope = fiber->scope; scope; scope = scope->outer) {
    if (scope->is_shield) return false;
    if (scope->is_cancelled) return true;
  }
  return fiber->is_cancelled;
}

int scope_call(lua_State *L, Loop *loop, int argument_count, lua_KContext context,
               lua_KFunction then) {
  bool is_ours = loop->current != &loop->root && L == loop->current->thread;
  int status = lua_pcallk(L, argument_count, LUA_MULTRET, 1, context, is_ours ? then : NULL);
  return then(L, status, context);
}

void scopes_abandon(Loop *loop, Fiber *fiber) {
  while (fiber->scope) {
    if (fiber->scope->group)
      group_close(loop, fiber->scope->group);
    else
      scope_leave(loop, fiber->scope);
  }
}

void scopes_discard(Loop *loop, Fiber *fiber) {
  while (fiber->scope)
    pop(loop, fiber->scope);
}

void scopes_free(Loop *loop) {
  for (Scope *scope = loop->spare_scopes, *next; scope; scope = next) {
    next = scope->outer;
    free(scope);
  }
}

static int timeout_ended(lua_State *L, int status, lua_KContext context) {
  (void)context;
  Loop *loop = loop_of(L);
  Fiber *fiber = loop->current;
  bool has_expired = fiber->scope->is_cancelled;
  scope_leave(loop, fiber->scope);
  luaL_checkstack(L, 2, "too many results");
  if (!errors_is_failure(status)) {
    lua_pushboolean(L, true);
    lua_replace(L, 1);
    return lua_gettop(L);
  }
  if (!has_expired || fiber->must_stop || !errors_is_cancellation(L, loop, -1))
    return errors_rethrow(L, fiber);
  lua_pushboolean(L, false);
  lua_pushliteral(L, "timeout");
  return 2;
}

static int l_timeout(lua_State *L) {
  Loop *loop = loop_of(L);
  Nanos duration = check_duration(L, 1, "timeout");
  check_callback(L, 2);
  Scope *scope = scope_enter(L, loop);
  scope->is_timeout = true;
  scope_set_timeout(loop, scope, duration);
  lua_pushcfunction(L, errors_trace);
  lua_replace(L, 1);
  return scope_call(L, loop, lua_gettop(L) - 2, 0, timeout_ended);
}

static int call_ended(lua_State *L, int status, lua_KContext context) {
  (void)context;
  Loop *loop = loop_of(L);
  scope_leave(loop, loop->current->scope);
  return errors_is_failure(status) ? errors_rethrow(L, loop->current) : lua_gettop(L) - 1;
}

int scope_call_all(lua_State *L, Loop *loop) {
  lua_pushcfunction(L, errors_trace);
  lua_insert(L, 1);
  return scope_call(L, loop, lua_gettop(L) - 2, 0, call_ended);
}

static int l_shield(lua_State *L) {
  Loop *loop = loop_of(L);
  check_callback(L, 1);
  scope_enter(L, loop)->is_shield = true;
  wait_update_cancellation(loop, loop->current);
  return scope_call_all(L, loop);
}

const luaL_Reg SCOPE_FUNCTIONS[] = {{"timeout", l_timeout}, {"shield", l_shield}, {NULL, NULL}};
