// Runs a group: its body, then a wait for its tasks, then the cancelling of whatever is left.
// Throughout, the stack holds the message handler, the group, and then the body's results.
#include "native/tasks/group.h"

#include "native/loop/arguments.h"
#include "native/loop/handle.h"
#include "native/loop/overrun.h"
#include "native/tasks/boundary.h"
#include "native/tasks/scope.h"
#include "native/tasks/wait.h"

enum { AT_GROUP = 2 };

typedef enum { STAGE_BODY, STAGE_JOIN, STAGE_DRAIN } Stage;

static bool has_members(const Group *group) {
  return group->unfinished > 0 || (group->is_cancelled && !list_is_empty(&group->callbacks));
}

int group_await_members(lua_State *L, Loop *loop, Fiber *fiber) {
  (void)loop;
  Group *group = lua_touserdata(L, 1);
  if (!has_members(group)) return 0;
  return wait_in_line(L, fiber, WAIT_FOR_TASK, &group->waiters, group_await_members);
}

static int l_await_members(lua_State *L) {
  Loop *loop = loop_of(L);
  return wait_finish(L, loop, loop->current, group_await_members(L, loop, loop->current));
}

static int stage_ended(lua_State *L, int status, lua_KContext stage);

static int await(lua_State *L, Loop *loop, Stage stage) {
  lua_pushvalue(L, lua_upvalueindex(2));
  lua_pushvalue(L, AT_GROUP);
  return scope_call(L, loop, 1, stage, stage_ended);
}

static int push_owner_outcome(lua_State *L, Loop *loop, Group *group, Anchor *traceback) {
  if (group->has_timed_out) {
    lua_pushliteral(L, "timeout");
    errors_push_traceback(L, loop, traceback);
    return 2;
  }
  if (group->has_error) {
    lua_pushliteral(L, "failed");
    group_push_error(L, AT_GROUP);
    errors_push_traceback(L, loop, traceback);
    return 3;
  }
  if (group->outcome) {
    lua_pushstring(L, group->outcome);
    return 1;
  }
  lua_pushliteral(L, "ok");
  lua_replace(L, AT_GROUP);
  return lua_gettop(L) - 1;
}

static int conclude(lua_State *L, Loop *loop, Group *group) {
  Fiber *fiber = loop->current;
  if (group->has_error) errors_move_traceback(loop, &group->traceback, &fiber->traceback);
  if (group->has_timed_out) errors_move_traceback(loop, &group->timed_out_at, &fiber->traceback);
  group_close(loop, group);
  bool is_cancelled_from_outside = group->was_interrupted && (fiber->must_stop || group->is_owner);
  if (is_cancelled_from_outside && !group->has_error && !group->has_timed_out && !group->outcome) {
    slot_push(loop, SLOT_CANCELLED, L);
    return lua_error(L);
  }
  if (group->is_owner) return push_owner_outcome(L, loop, group, &fiber->traceback);
  if (!group->has_error) return lua_gettop(L) - AT_GROUP;
  group_push_error(L, AT_GROUP);
  return errors_rethrow(L, fiber);
}

static void take_error(lua_State *L, Loop *loop, Group *group) {
  Anchor *traceback = &loop->current->traceback;
  if (errors_is_cancellation(L, loop, -1)) {
    group->was_interrupted = true;
  } else if (!group_keep_error(L, loop, group, traceback)) {
    errors_push_traceback(L, loop, traceback);
    errors_log(L);
  }
  lua_settop(L, AT_GROUP);
}

static int stage_ended(lua_State *L, int status, lua_KContext stage) {
  Loop *loop = loop_of(L);
  Group *group = lua_touserdata(L, AT_GROUP);
  if (!lua_checkstack(L, LUA_MINSTACK)) {
    group_close(loop, group);
    return luaL_error(L, "too many results");
  }
  bool has_failed = errors_is_failure(status);
  if (has_failed) take_error(L, loop, group);
  if (stage == STAGE_BODY && !has_failed && group != loop->test && has_members(group))
    return await(L, loop, STAGE_JOIN);
  if (stage == STAGE_DRAIN) return conclude(L, loop, group);

  group_cancel_members(loop, group);
  if (!has_members(group)) return conclude(L, loop, group);
  group->scope->is_shield = true; // they get to clean up, whatever happens outside
  wait_update_cancellation(loop, loop->current);
  return await(L, loop, STAGE_DRAIN);
}

// Puts the handler and a new group below all that is on the stack.
static Group *begin(lua_State *L, Loop *loop, bool is_owner) {
  lua_pushcfunction(L, errors_trace);
  Group *group = group_open(L, loop, is_owner);
  lua_rotate(L, 1, 2);
  return group;
}

static int call_body(lua_State *L, Loop *loop) {
  return scope_call(L, loop, lua_gettop(L) - AT_GROUP - 1, STAGE_BODY, stage_ended);
}

static int l_group(lua_State *L) {
  Loop *loop = loop_of(L);
  check_callback(L, 1);
  begin(L, loop, false);
  lua_pushvalue(L, AT_GROUP);
  lua_insert(L, AT_GROUP + 2);
  return call_body(L, loop);
}

static int join_body(lua_State *L, Loop *loop, Fiber *fiber) {
  if (task_status(lua_touserdata(L, 1)) != TASK_CANCELLED) return task_join(L, loop, fiber);
  slot_push(loop, SLOT_CANCELLED, L);
  return lua_error(L);
}

// An owner's body gets a task of its own, since it may have to be stopped by force. Errors inside
// it are the owner's, whatever boundary its caller is in.
static int l_call_in_task(lua_State *L) {
  Loop *loop = loop_of(L);
  if (loop->current->boundary) {
    lua_pushnil(L);
    boundary_wrap(L, loop, 1);
  }
  Task *task = task_spawn(L, loop, loop->current->owner, 1);
  lua_replace(L, 1);
  lua_settop(L, 1);
  Fiber *fiber = loop->current;
  if (task_status(task) == TASK_CANCELLED) return join_body(L, loop, fiber);
  if (fiber->owner != loop->test) handle_hide(L); // the script did not spawn it
  task_run_as_call(loop, task);
  return wait_finish(L, loop, fiber,
                     wait_in_line(L, fiber, WAIT_FOR_TASK, &task->joiners, join_body));
}

static int l_contain(lua_State *L) {
  Loop *loop = loop_of(L);
  Nanos limit = lua_isnil(L, 1) ? NEVER : check_duration(L, 1, "timeout");
  check_callback(L, 2);
  if (limit != NEVER) overrun_open(L, loop);
  loop_push_function(L, loop, l_call_in_task);
  lua_replace(L, 1);
  Group *group = begin(L, loop, true);
  enum { AT_FIRST_ARGUMENT = AT_GROUP + 3 }; // after l_call_in_task and the body
  if (lua_gettop(L) >= AT_FIRST_ARGUMENT) {
    lua_pushvalue(L, AT_FIRST_ARGUMENT);
    group_set_subject(L, AT_GROUP);
  }
  scope_set_timeout(loop, group->scope, limit);
  if (limit != NEVER) group->stop_at = group->scope->timer.node.deadline;
  return call_body(L, loop);
}

// Like contain, but what is left when the function returns is cancelled, and on_error is heeded.
static int l_contain_test(lua_State *L) {
  Loop *loop = loop_of(L);
  check_callback(L, 1);
  loop_push_function(L, loop, l_call_in_task);
  lua_insert(L, 1);
  loop->test = begin(L, loop, true);
  return call_body(L, loop);
}

static int l_contained(lua_State *L) {
  const Loop *loop = loop_of(L);
  if (loop->current->owner)
    group_push_subject(L, loop, loop->current->owner);
  else
    lua_pushnil(L);
  return 1;
}

static int l_lenient_group(lua_State *L) {
  group_new(L, loop_of(L), true)->is_lenient = true;
  return 1;
}

static int l_detached(lua_State *L) {
  Fiber *fiber = loop_of(L)->current;
  check_callback(L, 1);
  Group *owner = fiber->owner;
  Anchor boundary = fiber->boundary;
  fiber->owner = NULL;
  fiber->boundary = 0;
  int status = lua_pcall(L, lua_gettop(L) - 1, LUA_MULTRET, 0);
  fiber->owner = owner;
  fiber->boundary = boundary;
  return status == LUA_OK ? lua_gettop(L) : lua_error(L);
}

static int l_spawn(lua_State *L) {
  Loop *loop = loop_of(L);
  Group *group = handle_check(L, loop, 1, KIND_GROUP);
  luaL_argcheck(L, group->scope || group->is_lenient, 1, "the group has ended");
  check_callback(L, 2);
  if (group->is_lenient) { // for the timers and watchers that it starts
    boundary_new(L);
    boundary_wrap(L, loop, 2);
  }
  task_spawn(L, loop, group, 2);
  return 1;
}

static int l_cancel(lua_State *L) {
  Loop *loop = loop_of(L);
  Group *group = handle_check(L, loop, 1, KIND_GROUP);
  check_no_more(L, 1);
  if (group->scope) group_cancel(loop, &group->handle);
  return 0;
}

static const char *describe(lua_State *L, Loop *loop, Handle *handle) {
  (void)loop;
  const Group *group = (Group *)handle;
  return group->scope ? lua_pushfstring(L, "%I tasks", (lua_Integer)group->unfinished) : "ended";
}

static const luaL_Reg METHODS[] = {{"spawn", l_spawn}, {"cancel", l_cancel}, {NULL, NULL}};

const HandleClass GROUP_CLASS = {
    .kind = KIND_GROUP, .name = "group", .methods = METHODS, .describe = describe};

static void set_functions(lua_State *L, Loop *loop, int table, const luaL_Reg *functions) {
  lua_pushvalue(L, table);
  lua_pushlightuserdata(L, loop);
  loop_push_function(L, loop, l_await_members);
  luaL_setfuncs(L, functions, 2);
  lua_pop(L, 1);
}

void group_set_functions(lua_State *L, Loop *loop, int public_table, int internal_table) {
  static const luaL_Reg functions[] = {{"group", l_group}, {NULL, NULL}};
  static const luaL_Reg internals[] = {
      {"contain", l_contain},   {"contain_test", l_contain_test},   {"contained", l_contained},
      {"detached", l_detached}, {"lenient_group", l_lenient_group}, {NULL, NULL}};
  set_functions(L, loop, public_table, functions);
  set_functions(L, loop, internal_table, internals);
}
