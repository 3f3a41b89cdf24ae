#include "native/loop/errors.h"

#include <stdlib.h>
#include <string.h>

#include "core/log/log_line.h"
#include "native/loop/arguments.h"
#include "native/loop/defer.h"
#include "native/loop/shutdown.h"
#include "native/tasks/wait.h"

bool errors_is_cancellation(lua_State *L, const Loop *loop, int index) {
  return lua_touserdata(L, index) == lua_touserdata(loop->anchors.vault, SLOT_CANCELLED);
}

void errors_push_stack(lua_State *L, lua_State *thread, int level) {
  static const char OURS[] = "\n\t[C]: in ?";
  const size_t size = sizeof OURS - 1;
  luaL_traceback(L, thread, NULL, level);
  size_t length = 0;
  const char *text = lua_tolstring(L, -1, &length);
  while (length > size && memcmp(text + length - size, OURS, size) == 0)
    length -= size;
  lua_pushlstring(L, text, length);
  lua_remove(L, -2);
}

int errors_trace(lua_State *L) {
  Loop *loop = loop_find(L);
  Fiber *fiber = loop->current;
  bool is_rethrown = fiber->is_rethrowing;
  fiber->is_rethrowing = false;
  if (errors_is_cancellation(L, loop, 1)) return 1;
  if (is_rethrown && fiber->traceback && fiber->rethrown == lua_topointer(L, 1)) return 1;
  errors_push_stack(L, L, 1);
  Anchor traceback = anchor_add(&loop->anchors, L);
  errors_move_traceback(loop, &traceback, &fiber->traceback);
  return 1;
}

int errors_rethrow(lua_State *L, Fiber *fiber) {
  fiber->is_rethrowing = true;
  fiber->rethrown = lua_topointer(L, -1);
  return lua_error(L);
}

void errors_move_traceback(Loop *loop, Anchor *from, Anchor *to) {
  anchor_drop(&loop->anchors, to);
  *to = *from;
  *from = 0;
}

void errors_push_traceback(lua_State *L, Loop *loop, Anchor *traceback) {
  if (*traceback)
    anchor_push(&loop->anchors, *traceback, L);
  else
    lua_pushliteral(L, "");
  anchor_drop(&loop->anchors, traceback);
}

static int describe(lua_State *L) {
  if (lua_istable(L, 1) && luaL_getmetafield(L, 1, "__tostring") == LUA_TNIL &&
      lua_getfield(L, 1, "message") == LUA_TSTRING)
    return 1;
  luaL_tolstring(L, 1, NULL);
  return 1;
}

void errors_log(lua_State *L) {
  lua_pushcfunction(L, describe);
  lua_pushvalue(L, -3);
  lua_pcall(L, 1, 1, 0); // if __tostring fails, its error will do
  const char *message = lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : "unknown error";
  log_event("error", message, lua_rawlen(L, -2) ? lua_tostring(L, -2) : NULL);
  lua_pop(L, 3);
}

void errors_fail(lua_State *L, Loop *loop) {
  if (loop->is_hosted || loop->exit_phase != EXIT_NONE) {
    free(loop->last_memory);
    loop->last_memory = NULL;
    errors_log(L);
    shutdown_begin(loop, EXIT_FAILURE);
  } else if (loop->has_failure) {
    errors_log(L); // only one can be raised
  } else {
    lua_pop(L, 1);
    slot_set(loop, SLOT_FAILURE, L);
    loop->has_failure = true;
  }
}

static int raise_failure(lua_State *L, Loop *loop, Fiber *fiber) {
  (void)fiber;
  slot_push(loop, SLOT_FAILURE, L);
  lua_pushnil(L);
  slot_set(loop, SLOT_FAILURE, L);
  return lua_error(L);
}

void errors_deliver_failure(Loop *loop) {
  loop->has_failure = false;
  wait_end(loop, &loop->root);
  loop->root.step = raise_failure;
  loop->must_leave = true;
}

static int error_handler_ended(lua_State *L, int status, lua_KContext context) {
  (void)context;
  Loop *loop = loop_of(L);
  if (!errors_is_failure(status) || errors_is_cancellation(L, loop, -1)) return 0;
  lua_pushvalue(L, 1);
  lua_pushvalue(L, 2);
  errors_log(L);
  errors_push_traceback(L, loop, &loop->current->traceback);
  errors_fail(L, loop);
  return 0;
}

// Takes the error, the traceback and the handler, whose own errors must not come back to it.
static int call_error_handler(lua_State *L) {
  lua_pushcfunction(L, errors_trace);
  lua_insert(L, 3);
  lua_pushvalue(L, 1);
  lua_pushvalue(L, 2);
  return error_handler_ended(L, lua_pcallk(L, 2, 0, 3, 0, error_handler_ended), 0);
}

void errors_report(Loop *loop, Ending *ending) {
  lua_State *L = loop->dispatcher;
  errors_push_traceback(L, loop, &ending->traceback);
  if (lua_isnil(loop->anchors.vault, SLOT_ERROR_HANDLER)) {
    errors_fail(L, loop);
    return;
  }
  loop_push_function(L, loop, call_error_handler);
  lua_insert(L, -3);
  slot_push(loop, SLOT_ERROR_HANDLER, L);
  defer_call(L, loop, 4, &loop->batch);
}

void errors_warn_of_swallowing(lua_State *L, lua_State *thread) {
  luaL_traceback(L, thread, NULL, 0);
  log_event("error", "abandoned a task that ignored its cancellation 100 times",
            lua_tostring(L, -1));
  lua_pop(L, 1);
}

// The main chunk has no coroutine that could be dropped. It is abandoned with the process.
void errors_root_swallows(lua_State *L, Loop *loop) {
  errors_warn_of_swallowing(L, L);
  loop->root.swallowed = 0;
  if (loop->is_hosted) shutdown_abandon_root(L, loop);
}

static int l_on_error(lua_State *L) {
  Loop *loop = loop_of(L);
  if (!lua_isnoneornil(L, 1)) check_callback(L, 1);
  check_no_more(L, 1);
  lua_settop(L, 1);
  slot_push(loop, SLOT_ERROR_HANDLER, L);
  lua_insert(L, 1);
  slot_set(loop, SLOT_ERROR_HANDLER, L);
  return 1;
}

static int l_cancelled(lua_State *L) {
  check_no_more(L, 1);
  lua_pushboolean(L, errors_is_cancellation(L, loop_of(L), 1));
  return 1;
}

static int cancellation_tostring(lua_State *L) {
  lua_pushliteral(L, "cancelled");
  return 1;
}

static int cancellation_concat(lua_State *L) {
  luaL_tolstring(L, 1, NULL);
  luaL_tolstring(L, 2, NULL);
  lua_concat(L, 2);
  return 1;
}

void errors_open(lua_State *L, Loop *loop) {
  static const luaL_Reg metamethods[] = {
      {"__tostring", cancellation_tostring}, {"__concat", cancellation_concat}, {NULL, NULL}};
  lua_newuserdatauv(L, 0, 0);
  luaL_newlib(L, metamethods);
  lua_setmetatable(L, -2);
  slot_set(loop, SLOT_CANCELLED, L);
}

const luaL_Reg ERROR_FUNCTIONS[] = {
    {"on_error", l_on_error}, {"cancelled", l_cancelled}, {NULL, NULL}};
