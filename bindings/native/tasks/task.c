#include "native/tasks/task.h"

#include "native/loop/arguments.h"
#include "native/loop/handle.h"
#include "native/tasks/boundary.h"
#include "native/tasks/fiber.h"
#include "native/tasks/group.h"
#include "native/tasks/inspect.h"
#include "native/tasks/wait.h"

enum {
  IN_GROUP = HANDLE_OWN_FLAG,
  COUNTS_AS_REFERENCE = HANDLE_OWN_FLAG << 1,
  IS_CALL = HANDLE_OWN_FLAG << 2,
  FROM_MAIN_CHUNK = HANDLE_OWN_FLAG << 3
};

static GroupTask *grouped(Task *task) {
  return task->handle.flags & IN_GROUP ? (GroupTask *)task : NULL;
}

Group *task_group(Task *task) {
  return grouped(task) ? grouped(task)->group : NULL;
}

// A queued task keeps the loop running; once it starts, its fiber does.
static void update_reference(Loop *loop, Handle *handle) {
  Task *task = (Task *)handle;
  bool is_unref = handle->flags & HANDLE_UNREF;
  bool counts = task_status(task) == TASK_QUEUED && !is_unref;
  loop->references += (size_t)counts - (size_t)((handle->flags & COUNTS_AS_REFERENCE) != 0);
  handle->flags =
      (uint8_t)((handle->flags & ~COUNTS_AS_REFERENCE) | (counts * COUNTS_AS_REFERENCE));
  if (task_status(task) != TASK_RUNNING) return;
  fiber_set_unref(loop, task->fiber, is_unref);
  task->fiber->is_hidden = handle->flags & HANDLE_HIDDEN;
}

static void set_status(Loop *loop, Task *task, TaskStatus status) {
  task->handle.runs = status;
  update_reference(loop, &task->handle);
}

static void start(Loop *loop, Runnable *runnable) {
  Task *task = CONTAINER(runnable, Task, runnable);
  Group *owner = grouped(task) ? group_owner_of_tasks(grouped(task)->group) : NULL;
  Fiber *fiber = fiber_take_for(loop, &task->handle, owner);
  if (task->handle.value_count > 1) handle_drop_values(loop, &task->handle, 2);
  task->fiber = fiber;
  set_status(loop, task, TASK_RUNNING);
  fiber_start(loop, fiber);
}

static void run_next(Loop *loop, Runnable *runnable) {
  list_remove(&runnable->link);
  list_append(loop->batch.next, &runnable->link);
}

bool task_is_call(const Task *task) {
  return task->handle.flags & IS_CALL;
}

void task_run_as_call(Loop *loop, Task *task) {
  task->handle.flags |= IS_CALL;
  run_next(loop, &task->runnable);
}

static void end(Loop *loop, Task *task, TaskStatus status) {
  set_status(loop, task, status);
  if (status == TASK_CANCELLED) handle_drop_values(loop, &task->handle, 1);
  if (task->handle.flags & IS_CALL && !list_is_empty(&task->joiners)) {
    Fiber *caller = wait_first(&task->joiners);
    wait_end(loop, caller);
    run_next(loop, &caller->runnable);
  }
  wait_wake_all(loop, &task->joiners);
  if (grouped(task)) group_remove_task(loop, grouped(task));
  handle_stop(loop, &task->handle);
}

static void cancel(Loop *loop, Handle *handle) {
  Task *task = (Task *)handle;
  if (task_status(task) == TASK_RUNNING) {
    wait_cancel(loop, task->fiber);
    return;
  }
  list_remove(&task->runnable.link);
  end(loop, task, TASK_CANCELLED);
}

Task *task_spawn(lua_State *L, Loop *loop, Group *group, int index) {
  size_t size = group ? sizeof(GroupTask) : sizeof(Task);
  Task *task = (Task *)handle_new_callback(L, loop, KIND_TASK, size, index);
  list_init(&task->joiners);
  task->handle.flags = loop->current == &loop->root ? FROM_MAIN_CHUNK : 0;
  handle_start_unowned(L, loop, &task->handle, -1);
  task->runnable.run = start;
  loop_enqueue(loop, &task->runnable);
  set_status(loop, task, TASK_QUEUED);
  if (!group) return task;
  task->handle.flags |= IN_GROUP;
  group_add_task(group, grouped(task));
  if (group_is_cancelled(group)) cancel(loop, &task->handle);
  return task;
}

void task_keep_results(lua_State *L, Task *task, int index) {
  int count = lua_gettop(L) - index;
  if (count == 0) {
    lua_pushnil(L);
  } else if (count > 1) {
    luaL_checkstack(L, 1, "too many results");
    lua_createtable(L, count, 0);
    lua_insert(L, index + 1);
    for (int i = count; i > 0; i--)
      lua_rawseti(L, index + 1, i);
  }
  lua_setiuservalue(L, index, 1);
  task->fiber->count = count;
}

static void keep_error(Loop *loop, Task *task, Ending *ending) {
  lua_State *L = loop->dispatcher;
  anchor_push(&loop->anchors, task->handle.anchor, L);
  lua_pushvalue(L, -2);
  lua_setiuservalue(L, -2, 1);
  lua_pop(L, 1);
  // A group that the script made by name takes every error. One that only owns takes what is left.
  if (grouped(task) && !group_is_owner(grouped(task)->group)) {
    group_take_error(loop, grouped(task)->group, ending);
  } else if (!list_is_empty(&task->joiners)) {
    errors_move_traceback(loop, &ending->traceback, &wait_first(&task->joiners)->traceback);
    ending->is_unhandled = false;
  }
}

void task_finish(Loop *loop, Task *task, Ending *ending) {
  TaskStatus status = ending->is_cancelled ? TASK_CANCELLED : TASK_DONE;
  if (ending->is_unhandled) {
    status = TASK_FAILED;
    keep_error(loop, task, ending);
  }
  task->result_count = (int)task->fiber->count;
  end(loop, task, status);
}

static int push_results(lua_State *L, int count) {
  lua_getiuservalue(L, 1, 1);
  if (count <= 1) return count;
  luaL_checkstack(L, count, "too many results");
  int table = lua_gettop(L);
  for (int i = 1; i <= count; i++)
    lua_rawgeti(L, table, i);
  return count;
}

int task_join(lua_State *L, Loop *loop, Fiber *fiber) {
  (void)loop;
  Task *task = lua_touserdata(L, 1);
  switch (task_status(task)) {
  case TASK_DONE:
    return push_results(L, task->result_count);
  case TASK_FAILED:
    lua_getiuservalue(L, 1, 1);
    return errors_rethrow(L, fiber);
  case TASK_CANCELLED:
    lua_pushnil(L);
    lua_pushliteral(L, "cancelled");
    return 2;
  default:
    if (task_status(task) == TASK_RUNNING && task->fiber == fiber)
      return luaL_error(L, "a task cannot join itself");
    return wait_in_line(L, fiber, WAIT_FOR_TASK, &task->joiners, task_join);
  }
}

static int l_join(lua_State *L) {
  Loop *loop = loop_of(L);
  const Task *task = handle_check(L, loop, 1, KIND_TASK);
  check_no_more(L, 1);
  Fiber *fiber = loop->current;
  if (!handle_is_active(&task->handle)) anchor_drop(&loop->anchors, &fiber->traceback);
  // A result that is there is not withheld from a cancelled task.
  if (fiber->must_stop) return wait_finish(L, loop, fiber, task_join(L, loop, fiber));
  return wait_perform(L, loop, task_join);
}

static const char *describe(lua_State *L, Loop *loop, Handle *handle) {
  (void)L, (void)loop;
  static const char *const NAMES[] = {"pending", "running", "done", "failed", "cancelled"};
  return NAMES[task_status((Task *)handle)];
}

static int l_status(lua_State *L) {
  Loop *loop = loop_of(L);
  check_no_more(L, 1);
  lua_pushstring(L, describe(L, loop, handle_check(L, loop, 1, KIND_TASK)));
  return 1;
}

static int l_traceback(lua_State *L) {
  const Task *task = handle_check(L, loop_of(L), 1, KIND_TASK);
  check_no_more(L, 1);
  if (task_status(task) == TASK_RUNNING)
    inspect_push_traceback(L, task->fiber);
  else
    lua_pushnil(L);
  return 1;
}

// A test still ends it. Its errors end the process only if its starter's would have.
static int l_detach(lua_State *L) {
  Loop *loop = loop_of(L);
  check_callback(L, 1);
  const Fiber *starter = loop->current;
  if (starter->boundary || (starter->owner && starter->owner != loop->test)) {
    boundary_new(L);
    boundary_wrap(L, loop, 1);
  }
  task_spawn(L, loop, loop->test, 1);
  return 1;
}

static int l_spawn(lua_State *L) {
  Loop *loop = loop_of(L);
  check_callback(L, 1);
  task_spawn(L, loop, loop->current->owner, 1);
  return 1;
}

// top_level() -> true in the main chunk, and its function in a task that the main chunk has started
static int l_top_level(lua_State *L) {
  const Loop *loop = loop_of(L);
  const Handle *origin = loop->current->origin;
  if (origin && origin->kind == KIND_TASK && origin->flags & FROM_MAIN_CHUNK) {
    anchor_push(&loop->anchors, origin->anchor, L);
    lua_getiuservalue(L, -1, 1);
  } else {
    lua_pushboolean(L, loop->current == &loop->root);
  }
  return 1;
}

static int l_sleep(lua_State *L) {
  Loop *loop = loop_of(L);
  Nanos duration = check_duration(L, 1, "duration");
  check_no_more(L, 1);
  Fiber *fiber = loop->current;
  if (duration == 0)
    wait_for_others(L, fiber, wait_return_nothing);
  else if (wait_park(L, fiber, WAIT_FOR_EVENT, wait_return_nothing))
    wait_set_timer(fiber, duration);
  return wait_suspend(L, loop, fiber);
}

static const luaL_Reg METHODS[] = {
    {"join", l_join}, {"status", l_status}, {"traceback", l_traceback}, {NULL, NULL}};

const HandleClass TASK_CLASS = {.kind = KIND_TASK,
                                .name = "task",
                                .methods = METHODS,
                                .cancel = cancel,
                                .describe = describe,
                                .flags_changed = update_reference,
                                .keeps_values = true,
                                .is_inert = true};

const luaL_Reg TASK_INTERNALS[] = {{"top_level", l_top_level}, {NULL, NULL}};
const luaL_Reg TASK_FUNCTIONS[] = {
    {"spawn", l_spawn}, {"detach", l_detach}, {"sleep", l_sleep}, {NULL, NULL}};
