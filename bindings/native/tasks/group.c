// Who belongs to a group. group_call.c runs one.
#include "native/tasks/group.h"

#include "native/loop/handle.h"
#include "native/tasks/inspect.h"
#include "native/tasks/scope.h"
#include "native/tasks/wait.h"

enum { VALUE_ERROR = 1, VALUE_HANDLES, VALUE_SUBJECT, VALUE_COUNT = VALUE_SUBJECT };

static void unpoint(Loop *loop, Group *group) {
  while (group && --group->pointers == 0) {
    anchor_drop(&loop->anchors, &group->traceback);
    anchor_drop(&loop->anchors, &group->timed_out_at);
    anchor_drop(&loop->anchors, &group->self);
    group = group->outer_owner;
  }
}

void group_hold(Group *group) {
  group->unfinished++;
  group->pointers++;
}

void group_release(Loop *loop, Group *group) {
  if (--group->unfinished == 0) wait_wake_all(loop, &group->waiters);
  unpoint(loop, group);
}

void group_add_task(Group *group, GroupTask *task) {
  task->group = group;
  list_append(&group->tasks, &task->member);
  group_hold(group);
}

void group_remove_task(Loop *loop, GroupTask *task) {
  list_remove(&task->member);
  group_release(loop, task->group);
}

// An owner waits for these as for tasks. A handle's callback is cancelled with the handle.
static bool is_deferred_call(const Fiber *fiber) {
  return !fiber->origin;
}

void group_enter(Group *owner, Fiber *fiber) {
  owner->pointers++;
  if (fiber->origin && fiber->origin->kind == KIND_TASK) return;
  list_append(&owner->callbacks, &fiber->member);
  owner->unfinished += is_deferred_call(fiber);
}

void group_leave(Loop *loop, Group *owner, Fiber *fiber) {
  list_remove(&fiber->member);
  owner->unfinished -= is_deferred_call(fiber);
  if (owner->unfinished == 0) wait_wake_all(loop, &owner->waiters);
  fiber->owner = NULL;
  unpoint(loop, owner);
}

Group *group_owner_of(Loop *loop, const Handle *handle) {
  if (!handle->owner) return NULL;
  lua_State *vault = loop->anchors.vault;
  anchor_push(&loop->anchors, handle->owner, vault);
  Group *owner = lua_touserdata(vault, -1);
  lua_pop(vault, 1);
  return owner;
}

void group_prepare_to_adopt(lua_State *L, Loop *loop, Group *owner) {
  luaL_checkstack(L, 2 * LUA_MINSTACK, NULL); // growing it for the call would run the collector
  if (owner->has_handle_set) return;
  anchor_push(&loop->anchors, owner->self, L);
  lua_newtable(L);
  if (!owner->has_handle_set) { // or a finalizer got there first
    lua_pushvalue(L, -1);
    lua_setiuservalue(L, -3, VALUE_HANDLES);
    owner->has_handle_set = true;
  }
  lua_pop(L, 2);
}

static int add_to_set(lua_State *L) {
  lua_getiuservalue(L, 1, VALUE_HANDLES);
  lua_pushboolean(L, true);
  lua_rawseti(L, -2, lua_tointeger(L, 2));
  return 0;
}

void group_adopt(lua_State *L, Loop *loop, Group *owner, Handle *handle) {
  if (!owner->scope || handle->owner) return;
  lua_pushcfunction(L, add_to_set);
  anchor_push(&loop->anchors, owner->self, L);
  lua_pushinteger(L, handle->anchor);
  if (lua_pcall(L, 2, 0, 0) != LUA_OK) {
    handle_stop(loop, handle);
    lua_error(L);
  }
  owner->owns_handles = true;
  handle->owner = owner->self;
}

static void push_handles(const Loop *loop, Anchor owner) {
  anchor_push(&loop->anchors, owner, loop->anchors.vault);
  lua_getiuservalue(loop->anchors.vault, -1, VALUE_HANDLES);
}

void group_disown(Loop *loop, Handle *handle) {
  lua_State *vault = loop->anchors.vault;
  push_handles(loop, handle->owner);
  lua_pushnil(vault);
  lua_rawseti(vault, -2, handle->anchor);
  lua_pop(vault, 2);
  handle->owner = 0;
}

static void end_handles(Loop *loop, Group *group) {
  if (!group->owns_handles) return;
  group->owns_handles = false;
  lua_State *vault = loop->anchors.vault;
  push_handles(loop, group->self);
  for (lua_pushnil(vault); lua_next(vault, -2); lua_pop(vault, 1)) {
    Handle *handle = handle_at(loop, (Anchor)lua_tointeger(vault, -2));
    if (!handle || handle->owner != group->self) continue;
    group_disown(loop, handle);
    handle_cancel(loop, handle);
  }
  lua_pop(vault, 2);
}

void group_cancel_members(Loop *loop, Group *group) {
  end_handles(loop, group);
  if (group->is_cancelled) return;
  group->is_cancelled = true;
  for (Link *at = group->tasks.next, *next; at != &group->tasks; at = next) {
    next = at->next;
    handle_cancel(loop, &CONTAINER(at, GroupTask, member)->task.handle);
  }
  for (Link *at = group->callbacks.next; at != &group->callbacks; at = at->next)
    wait_cancel(loop, CONTAINER(at, Fiber, member));
}

void group_cancel(Loop *loop, Handle *handle) {
  Group *group = (Group *)handle;
  group_cancel_members(loop, group);
  if (group->scope) scope_cancel(loop, group->scope);
}

void group_time_out(lua_State *L, Loop *loop, Group *group) {
  bool is_news = !group->is_cancelled;
  group->has_timed_out |= is_news;
  group_cancel(loop, &group->handle);
  if (!is_news) return;
  // Tasks that had not started are gone by now, so what is left has a fiber.
  const Fiber *oldest = NULL;
  if (!list_is_empty(&group->tasks))
    oldest = CONTAINER(group->tasks.next, GroupTask, member)->task.fiber;
  else if (!list_is_empty(&group->callbacks))
    oldest = CONTAINER(group->callbacks.next, Fiber, member);
  if (!oldest) return;
  inspect_push_traceback(L, oldest);
  group->timed_out_at = anchor_add(&loop->anchors, L);
}

bool group_keep_error(lua_State *L, Loop *loop, Group *group, Anchor *traceback) {
  if (group->has_error) return false;
  group->has_error = true;
  anchor_push(&loop->anchors, group->self, L);
  lua_pushvalue(L, -2);
  lua_setiuservalue(L, -2, VALUE_ERROR);
  lua_pop(L, 1);
  errors_move_traceback(loop, traceback, &group->traceback);
  return true;
}

void group_push_error(lua_State *L, int index) {
  lua_getiuservalue(L, index, VALUE_ERROR);
}

void group_set_subject(lua_State *L, int index) {
  lua_setiuservalue(L, index, VALUE_SUBJECT);
}

void group_push_subject(lua_State *L, const Loop *loop, const Group *group) {
  anchor_push(&loop->anchors, group->self, L);
  lua_getiuservalue(L, -1, VALUE_SUBJECT);
  lua_remove(L, -2);
}

static void log_ending(Loop *loop, Ending *ending) {
  lua_State *L = loop->dispatcher;
  lua_pushvalue(L, -1);
  errors_push_traceback(L, loop, &ending->traceback);
  errors_log(L);
}

void group_take_error(Loop *loop, Group *group, Ending *ending) {
  bool is_for_handler = group == loop->test && !lua_isnil(loop->anchors.vault, SLOT_ERROR_HANDLER);
  if (is_for_handler || (!group->scope && !group->is_owner)) return;
  ending->is_unhandled = false;
  if (!group->scope) { // it is lenient, or has ended
    log_ending(loop, ending);
    return;
  }
  if (!group_keep_error(loop->dispatcher, loop, group, &ending->traceback))
    log_ending(loop, ending); // only one can be raised
  group_cancel(loop, &group->handle);
}

Group *group_new(lua_State *L, Loop *loop, bool is_owner) {
  Group *group = (Group *)handle_new(L, loop, KIND_GROUP, sizeof(Group), VALUE_COUNT);
  list_init(&group->tasks);
  list_init(&group->callbacks);
  list_init(&group->waiters);
  list_init(&group->idle_check.link);
  group->is_owner = is_owner;
  group->stop_at = NEVER;
  lua_pushvalue(L, -1);
  group->self = anchor_add(&loop->anchors, L);
  group->pointers = 1;
  return group;
}

Group *group_open(lua_State *L, Loop *loop, bool is_owner) {
  scope_check_depth(L, loop);
  Group *group = group_new(L, loop, is_owner);
  group->scope = scope_enter(L, loop);
  group->scope->group = group;
  group->outer_owner = loop->current->owner;
  if (group->outer_owner) group->outer_owner->pointers++;
  if (is_owner) loop->current->owner = group;
  return group;
}

void group_close(Loop *loop, Group *group) {
  group_cancel_members(loop, group);
  group->scope->fiber->owner = group->outer_owner;
  scope_leave(loop, group->scope);
  group->scope = NULL;
  group->may_suspend = false;
  list_remove(&group->idle_check.link);
  if (group == loop->test) loop->test = NULL;
  unpoint(loop, group);
}
