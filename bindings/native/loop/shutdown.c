#include "native/loop/shutdown.h"

#include <stdlib.h>

#include "core/log/log_line.h"
#include "native/loop/arguments.h"
#include "native/loop/handle.h"
#include "native/net/connection.h"
#include "native/tasks/scope.h"
#include "native/tasks/task.h"
#include "native/tasks/wait.h"

// SLOT_HOOKS holds a stack of functions for each.
enum { STAGE_DRAIN = 1, STAGE_SCRIPT, STAGE_FINISH };

void shutdown_begin(Loop *loop, int exit_code) {
  if (loop->exit_code == 0) loop->exit_code = exit_code;
  if (loop->exit_phase != EXIT_NONE) return;
  loop->exit_phase = EXIT_HOOKS;
  loop->exit_began = clock_now();
  if (loop->on_shutdown) loop->on_shutdown(loop);
  Anchor at = 0;
  for (Handle *handle; loop->active_counts[KIND_SERVER] && (handle = handle_next(loop, &at));)
    if (handle->kind == KIND_SERVER) handle_cancel(loop, handle);
}

// If the stage has a hook left, this leaves that and its arguments on the stack, and nothing else.
static bool take_hook(lua_State *L, Loop *loop, int stage) {
  lua_settop(L, 0);
  slot_push(loop, SLOT_HOOKS, L);
  if (!lua_istable(L, 1) || lua_rawgeti(L, 1, stage) == LUA_TNIL || lua_rawlen(L, 2) == 0)
    return false;
  lua_Integer last = (lua_Integer)lua_rawlen(L, 2);
  lua_rawgeti(L, 2, last);
  lua_replace(L, 1);
  lua_pushnil(L);
  lua_rawseti(L, 2, last);
  lua_settop(L, 1);
  if (stage == STAGE_DRAIN) lua_pushnumber(L, nanos_to_seconds(loop->grace));
  return true;
}

// Connections have gone on while the runs ended, and get what is left of the same grace.
static bool take_connections_hook(lua_State *L, Loop *loop) {
  if (!loop->was_told_to_stop) return false;
  loop->was_told_to_stop = false;
  lua_settop(L, 0);
  loop_push_function(L, loop, connections_await_work);
  lua_pushnumber(L,
                 nanos_to_seconds(loop->grace) - nanos_to_seconds(clock_now() - loop->exit_began));
  return true;
}

static bool start_next_hook(Loop *loop) {
  lua_State *L = loop->dispatcher;
  anchor_drop(&loop->anchors, &loop->running_hook);
  if (take_hook(L, loop, STAGE_DRAIN) || take_connections_hook(L, loop) ||
      take_hook(L, loop, STAGE_SCRIPT) || take_hook(L, loop, STAGE_FINISH)) {
    task_spawn(L, loop, NULL, 1);
    loop->running_hook = anchor_add(&loop->anchors, L);
  }
  lua_settop(L, 0);
  return loop->running_hook != 0;
}

static bool is_hook_running(Loop *loop) {
  if (!loop->running_hook) return false;
  anchor_push(&loop->anchors, loop->running_hook, loop->dispatcher);
  bool is_running = handle_is_active(lua_touserdata(loop->dispatcher, -1));
  lua_pop(loop->dispatcher, 1);
  return is_running;
}

static void cancel_everything(Loop *loop) {
  loop->exit_phase = EXIT_CANCELLING;
  Anchor at = 0;
  for (Handle *handle; (handle = handle_next(loop, &at));)
    handle_cancel(loop, handle);
  for (Link *link = loop->fibers.next; link != &loop->fibers; link = link->next) {
    Fiber *fiber = CONTAINER(link, Fiber, sibling);
    if (fiber->has_yielded) wait_cancel(loop, fiber);
  }
  // Plain Lua would report the cancellation as an error, so there the main chunk just never wakes.
  if (loop->is_hosted && !loop->has_script_ended) wait_cancel(loop, &loop->root);
}

static bool is_anything_unwinding(const Loop *loop) {
  for (const Link *link = loop->fibers.next; link != &loop->fibers; link = link->next)
    if (CONTAINER(link, Fiber, sibling)->is_cancelled) return true;
  return false;
}

static int exit_process(lua_State *L, Loop *loop, Fiber *root) {
  (void)root;
  int exit_code = loop->exit_code;
  lua_close(L);
  exit(exit_code);
}

static void conclude(Loop *loop) {
  loop->exit_phase = EXIT_DONE;
  wait_end(loop, &loop->root);
  list_remove(&loop->root.runnable.link);
  loop->root.step = exit_process;
  loop->must_leave = true;
}

bool shutdown_progress(Loop *loop) {
  if (loop->exit_phase == EXIT_HOOKS) {
    if (is_hook_running(loop)) return false;
    if (!start_next_hook(loop)) cancel_everything(loop);
    return true;
  }
  bool is_script_running = loop->is_hosted && !loop->has_script_ended;
  if (is_script_running) return false;
  if (loop->fiber_count && !is_anything_unwinding(loop)) { // what their clean-up has started
    cancel_everything(loop);
    return true;
  }
  if (loop->fiber_count || loop->departures) return false;
  conclude(loop);
  return true;
}

void shutdown_advance(Loop *loop) {
  if (loop->exit_phase == EXIT_HOOKS)
    anchor_drop(&loop->anchors, &loop->running_hook);
  else
    conclude(loop);
}

int shutdown_finish(lua_State *L) {
  Loop *loop = loop_find(L);
  loop->has_script_ended = true;
  loop->root.must_stop = false;
  shutdown_begin(loop, EXIT_SUCCESS);
  wait_park(L, &loop->root, WAIT_FOR_TASK, exit_process);
  return wait_suspend(L, loop, &loop->root);
}

void shutdown_abandon_root(lua_State *L, Loop *loop) {
  shutdown_begin(loop, EXIT_FAILURE);
  scope_enter(L, loop)->is_shield = true;
  shutdown_finish(L);
}

void shutdown_give_up(void) {
  log_event("error", "not enough memory to go on", NULL);
  exit(EXIT_FAILURE);
}

static int add_hook(lua_State *L, int stage) {
  Loop *loop = loop_of(L);
  check_callback(L, 1);
  check_no_more(L, 1);
  slot_push(loop, SLOT_HOOKS, L);
  if (lua_isnil(L, 2)) {
    lua_newtable(L);
    lua_copy(L, 3, 2);
    slot_set(loop, SLOT_HOOKS, L);
  }
  if (lua_rawgeti(L, 2, stage) == LUA_TNIL) {
    lua_newtable(L);
    lua_copy(L, 4, 3);
    lua_rawseti(L, 2, stage);
  }
  lua_pushvalue(L, 1);
  lua_rawseti(L, 3, (lua_Integer)lua_rawlen(L, 3) + 1);
  return 0;
}

lua_Integer shutdown_keep_hooks(lua_State *L, const Loop *loop, lua_Integer most) {
  int top = lua_gettop(L);
  lua_Integer count = 0;
  slot_push(loop, SLOT_HOOKS, L);
  if (lua_istable(L, -1) && lua_rawgeti(L, -1, STAGE_SCRIPT) == LUA_TTABLE)
    count = (lua_Integer)lua_rawlen(L, -1);
  for (; count > most; count--) {
    lua_pushnil(L);
    lua_rawseti(L, -2, count);
  }
  lua_settop(L, top);
  return count;
}

static int l_on_drain(lua_State *L) {
  return add_hook(L, STAGE_DRAIN);
}

static int l_on_shutdown(lua_State *L) {
  return add_hook(L, STAGE_SCRIPT);
}

static int l_on_finish(lua_State *L) {
  return add_hook(L, STAGE_FINISH);
}

static int l_exit(lua_State *L) {
  Loop *loop = loop_of(L);
  lua_Integer code = lua_isboolean(L, 1) ? !lua_toboolean(L, 1) : luaL_optinteger(L, 1, 0);
  luaL_argcheck(L, code >= 0 && code <= 255, 1, "exit code must be from 0 to 255");
  check_no_more(L, 1);
  shutdown_begin(loop, (int)code);
  return 0;
}

static int l_is_exiting(lua_State *L) {
  lua_pushboolean(L, loop_of(L)->exit_phase != EXIT_NONE);
  return 1;
}

static int l_exit_code(lua_State *L) {
  lua_pushinteger(L, loop_of(L)->exit_code);
  return 1;
}

static int l_set_grace(lua_State *L) {
  loop_of(L)->grace = check_duration(L, 1, "grace");
  return 0;
}

const luaL_Reg SHUTDOWN_FUNCTIONS[] = {
    {"exit", l_exit}, {"on_shutdown", l_on_shutdown}, {NULL, NULL}};

const luaL_Reg SHUTDOWN_INTERNALS[] = {{"on_drain", l_on_drain},     {"on_finish", l_on_finish},
                                       {"is_exiting", l_is_exiting}, {"exit_code", l_exit_code},
                                       {"set_grace", l_set_grace},   {NULL, NULL}};
