// The loop's C interface for a separately loaded module: waits, fibers, handles, fds and streams.
//
// The loop's symbols are hidden, so that they cannot clash with another library's. A module calls
// extension_open as it loads, and from then on `api->wait_wake(...)` where the loop's own code
// calls `wait_wake(...)`. Its Lua functions must have the Loop as their first upvalue. To offer one
// more function, add it to the list.
#pragma once

#include "core/net/socket.h"
#include "native/io/stream.h"
#include "native/loop/arguments.h"
#include "native/loop/errors.h"
#include "native/loop/handle.h"
#include "native/net/socket.h"
#include "native/tasks/boundary.h"
#include "native/tasks/fiber.h"
#include "native/tasks/group.h"
#include "native/tasks/wait.h"

// clang-format off
#define EXTENSION_FUNCTIONS(X) \
  X(wait_park) X(wait_in_line) X(wait_set_timer) X(wait_suspend) X(wait_attempt) X(wait_perform) \
  X(wait_wake) X(wait_wake_first) X(wait_wake_all) X(wait_cancel) \
  X(fiber_take) X(fiber_start) X(group_owner_of) X(deadline_start) X(timer_queue_arm) \
  X(boundary_of) X(boundary_enter_for) X(boundary_push_failure) X(boundary_explains_error) \
  X(anchor_add) X(anchor_drop) \
  X(handle_define) X(handle_new) X(handle_start) X(handle_stop) \
  X(errors_trace) X(errors_push_traceback) X(errors_log) X(errors_is_cancellation) \
  X(loop_set_functions) X(check_no_more) X(check_seconds) X(push_failure) X(raise_out_of_memory) \
  X(fd_own) X(fd_own_socket) X(fd_close) X(fd_attach) X(fd_detach) X(fd_want) X(fd_try_first) \
  X(endpoint_write) X(endpoint_flush) X(buffer_append) X(buffer_free) \
  X(stream_new) X(stream_test) X(stream_open) X(stream_adopt) X(stream_release) X(stream_close) \
  X(stream_fill) X(stream_flush) X(stream_cork) X(stream_await_input) X(stream_await_room) \
  X(stream_check) X(stream_push_closed) X(stream_has_room) X(stream_perform_send) \
  X(socket_push_address) X(socket_raise_fd_limit)
// clang-format on

typedef struct {
#define DECLARE(name) __typeof__(name) *(name);
  EXTENSION_FUNCTIONS(DECLARE)
#undef DECLARE
} Extension;

// Each module has a copy of its own.
__attribute__((weak)) const Extension *api;

// Sets `api`, and returns the loop of this Lua state.
static inline Loop *extension_open(lua_State *L) {
  lua_getglobal(L, "require");
  lua_pushliteral(L, "evhost.internal");
  lua_call(L, 1, 1);
  lua_getfield(L, -1, "extension");
  lua_call(L, 0, 2);
  Loop *loop = lua_touserdata(L, -2);
  api = lua_touserdata(L, -1);
  lua_pop(L, 3);
  return loop;
}

// wait_finish, for a module.
static inline int extension_finish(lua_State *L, Loop *loop, int results) {
  return results == WAITING ? api->wait_suspend(L, loop, loop->current) : results;
}

// extension() -> the Loop and the Extension, as light userdata
extern const luaL_Reg EXTENSION_INTERNALS[];
