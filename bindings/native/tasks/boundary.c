#include "native/tasks/boundary.h"

#include <string.h>

#include "core/loop/error_text.h"
#include "native/loop/arguments.h"
#include "native/loop/handle.h"
#include "native/loop/timer.h"
#include "native/net/connection.h"
#include "native/tasks/task.h"

enum { UP_LOOP = 1, UP_BOUNDARY, UP_FUNCTION };

Boundary *boundary_new(lua_State *L) {
  Boundary *boundary = lua_newuserdatauv(L, sizeof *boundary, BOUNDARY_PEER);
  *boundary = (Boundary){0};
  return boundary;
}

void boundary_enter(lua_State *L, Loop *loop) {
  Fiber *fiber = loop->current;
  anchor_drop(&loop->anchors, &fiber->boundary);
  if (lua_isnil(L, -1))
    lua_pop(L, 1);
  else
    fiber->boundary = anchor_add(&loop->anchors, L);
}

static int return_all(lua_State *L, int status, lua_KContext context) {
  (void)status, (void)context;
  return lua_gettop(L);
}

static int call_inside(lua_State *L) {
  lua_pushvalue(L, lua_upvalueindex(UP_BOUNDARY));
  boundary_enter(L, loop_of(L));
  lua_pushvalue(L, lua_upvalueindex(UP_FUNCTION));
  lua_insert(L, 1);
  lua_callk(L, lua_gettop(L) - 1, LUA_MULTRET, 0, return_all);
  return lua_gettop(L);
}

void boundary_wrap(lua_State *L, Loop *loop, int index) {
  lua_pushlightuserdata(L, loop);
  lua_insert(L, -2);
  lua_pushvalue(L, index);
  lua_pushcclosure(L, call_inside, UP_FUNCTION);
  lua_replace(L, index);
}

Boundary *boundary_of(const Fiber *fiber) {
  if (!fiber->boundary) return NULL;
  const Anchors *anchors = &fiber->loop->anchors;
  anchor_push(anchors, fiber->boundary, anchors->vault);
  Boundary *boundary = lua_touserdata(anchors->vault, -1);
  lua_pop(anchors->vault, 1);
  return boundary;
}

void boundary_enter_for(lua_State *L, Loop *loop, const void *outlet) {
  boundary_new(L)->outlet = outlet;
  lua_insert(L, -2);
  lua_setiuservalue(L, -2, BOUNDARY_STREAM);
  boundary_enter(L, loop);
}

static bool is_heartbeat(const Handle *origin) {
  return origin && origin->kind == KIND_TIMER && timer_repeats(origin);
}

int boundary_push_failure(lua_State *L, Loop *loop, const void *outlet, const char *what,
                          int error) {
  Fiber *fiber = loop->current;
  Boundary *boundary = boundary_of(fiber);
  if (boundary && boundary->outlet == outlet) {
    // The first failure is for a timer that serves many clients, to forget this one.
    if (is_heartbeat(fiber->origin) && boundary->has_peer_left) handle_cancel(loop, fiber->origin);
    boundary->has_peer_left |= is_heartbeat(fiber->origin);
    boundary->outlet_error = error;
  }
  return push_failure(L, what, error);
}

bool boundary_explains_error(lua_State *L, const Boundary *boundary) {
  return boundary && boundary->outlet_error && lua_type(L, -1) == LUA_TSTRING &&
         strstr(lua_tostring(L, -1), error_text(boundary->outlet_error).reason);
}

static void log_error(lua_State *L, Loop *loop, const Fiber *fiber, Ending *ending) {
  lua_pushvalue(L, -1);
  anchor_push(&loop->anchors, fiber->boundary, L);
  if (lua_getiuservalue(L, -1, BOUNDARY_PEER) == LUA_TSTRING)
    lua_pushfstring(L, "in a connection from %s\n", lua_tostring(L, -1));
  else
    lua_pushliteral(L, "");
  lua_replace(L, -3);
  lua_pop(L, 1);
  errors_push_traceback(L, loop, &ending->traceback);
  lua_concat(L, 2);
  errors_log(L);
}

void boundary_take_error(Loop *loop, Fiber *fiber, Ending *ending) {
  lua_State *L = loop->dispatcher;
  Boundary *boundary = boundary_of(fiber);
  Handle *origin = fiber->origin;
  bool is_expected = boundary->stream ? connection_explains_error(L, boundary, origin)
                                      : boundary_explains_error(L, boundary);
  // A one-shot timer that is active again has been reset, and keeps that.
  if (origin && (origin->kind != KIND_TIMER || timer_repeats(origin))) handle_cancel(loop, origin);
  if (boundary->task) handle_cancel(loop, &boundary->task->handle);
  bool is_for_handler =
      !fiber->is_connection && !lua_isnil(loop->anchors.vault, SLOT_ERROR_HANDLER);
  ending->is_unhandled = is_for_handler && !is_expected;
  if (!is_for_handler && !is_expected) log_error(L, loop, fiber, ending);
}

// with_boundary(fn) -> a function that takes the task that calls it into one boundary
static int l_with_boundary(lua_State *L) {
  check_callback(L, 1);
  lua_settop(L, 1);
  boundary_new(L);
  boundary_wrap(L, loop_of(L), 1);
  return 1;
}

const luaL_Reg BOUNDARY_INTERNALS[] = {{"with_boundary", l_with_boundary}, {NULL, NULL}};
