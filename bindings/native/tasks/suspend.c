#include "native/tasks/suspend.h"

#include "native/loop/arguments.h"
#include "native/loop/handle.h"
#include "native/tasks/channel.h"
#include "native/tasks/scope.h"
#include "native/tasks/wait.h"

// NULL outside a contain.
static Group *run_of(const Loop *loop, const Fiber *fiber) {
  Group *owner = fiber->owner;
  return owner && owner->scope && owner != loop->test ? owner : NULL;
}

// A step of its own, by which this kind of wait is known.
static int received(lua_State *L, Loop *loop, Fiber *fiber) {
  return wait_return_top(L, loop, fiber);
}

static bool joins_own_task(const Fiber *fiber) {
  if (fiber->step != task_join || !fiber_is_intact(fiber)) return false;
  const Task *task = lua_touserdata(fiber->thread, 1);
  return task_status(task) == TASK_RUNNING && task->fiber->owner == fiber->owner;
}

static bool is_group_idle(const Group *group, bool *may_suspend);

static bool is_idle(const Fiber *fiber, bool *may_suspend) { // NOLINT(misc-no-recursion)
  if (!fiber->is_parked) return false;
  *may_suspend |= fiber->step == received;
  if (fiber->step != received && fiber->step != group_await_members && !joins_own_task(fiber))
    return false;
  for (const Scope *scope = fiber->scope; scope; scope = scope->outer)
    if (scope->group && !is_group_idle(scope->group, may_suspend)) return false;
  return true;
}

static bool is_group_idle(const Group *group, bool *may_suspend) { // NOLINT(misc-no-recursion)
  for (const Link *at = group->tasks.next; at != &group->tasks; at = at->next) {
    const Task *task = &CONTAINER(at, GroupTask, member)->task;
    if (task_status(task) != TASK_RUNNING || !is_idle(task->fiber, may_suspend)) return false;
  }
  for (const Link *at = group->callbacks.next; at != &group->callbacks; at = at->next)
    if (!is_idle(CONTAINER(at, Fiber, member), may_suspend)) return false;
  return group->deferred_calls == 0;
}

static void close_members(Loop *loop, Group *group);

static void close_fiber(Loop *loop, Fiber *fiber) { // NOLINT(misc-no-recursion)
  for (const Scope *scope = fiber->scope; scope; scope = scope->outer)
    if (scope->group) close_members(loop, scope->group);
  fiber->is_abandoned = true;
  fiber->swallowed = 0;
  if (fiber->is_parked) wait_wake(loop, fiber); // or a shield would keep it waiting
}

static void close_members(Loop *loop, Group *group) { // NOLINT(misc-no-recursion)
  group_cancel_members(loop, group);                  // which ends the tasks that have not started
  for (Link *at = group->tasks.next; at != &group->tasks; at = at->next)
    close_fiber(loop, CONTAINER(at, GroupTask, member)->task.fiber);
  for (Link *at = group->callbacks.next; at != &group->callbacks; at = at->next)
    close_fiber(loop, CONTAINER(at, Fiber, member));
}

static void end_run(Loop *loop, Group *run, const char *outcome) {
  if (!run->is_cancelled) run->outcome = outcome;
  close_members(loop, run);
  group_cancel(loop, &run->handle);
}

static void check_if_idle(Loop *loop, Runnable *idle_check) {
  Group *run = CONTAINER(idle_check, Group, idle_check);
  bool may_suspend = false;
  if (!run->is_cancelled && is_group_idle(run, &may_suspend) && may_suspend)
    end_run(loop, run, "suspended");
}

static int recv_step(lua_State *L, Loop *loop, Fiber *fiber) {
  int results = channel_recv_step(L, loop, fiber);
  Group *run = run_of(loop, fiber);
  if (!fiber->is_parked || !run) return results;
  fiber->step = received;
  run->may_suspend = true;
  run->idle_check.run = check_if_idle;
  suspend_consider(loop, run);
  return results;
}

static int l_recv_or_suspend(lua_State *L) {
  Loop *loop = loop_of(L);
  handle_check(L, loop, 1, KIND_CHANNEL);
  return wait_perform(L, loop, recv_step);
}

static int l_end_contain(lua_State *L) {
  Loop *loop = loop_of(L);
  Fiber *fiber = loop->current;
  Group *run = run_of(loop, fiber);
  if (!run) return luaL_error(L, "there is no run to end here");
  end_run(loop, run, "ended");
  if (wait_is_possible(L, fiber)) return lua_yield(L, 0);
  fiber->is_abandoned = false; // it can only be unwound
  slot_push(loop, SLOT_CANCELLED, L);
  return lua_error(L);
}

static int l_unsuspendable(lua_State *L) {
  Loop *loop = loop_of(L);
  check_callback(L, 1);
  scope_enter(L, loop)->is_step = true;
  return scope_call_all(L, loop);
}

// The scopes around a group are around its tasks too.
static const char *find_obstacle(const Loop *loop, const Fiber *fiber) {
  if (!run_of(loop, fiber)) return "outside";
  const Scope *scope = fiber->scope;
  while (true) {
    for (; scope; scope = scope->outer) {
      if (scope->is_step) return "step";
      if (scope->is_timeout) return "timeout";
    }
    bool is_task = fiber->origin && fiber->origin->kind == KIND_TASK;
    const Group *group = is_task ? task_group((Task *)fiber->origin) : NULL;
    if (!group || group_is_owner(group) || !group->scope) return NULL;
    scope = group->scope;
    fiber = scope->fiber;
  }
}

static int l_can_suspend(lua_State *L) {
  const Loop *loop = loop_of(L);
  const char *obstacle = find_obstacle(loop, loop->current);
  lua_pushboolean(L, !obstacle);
  if (!obstacle) return 1;
  lua_pushstring(L, obstacle);
  return 2;
}

const luaL_Reg SUSPEND_INTERNALS[] = {{"recv_or_suspend", l_recv_or_suspend},
                                      {"end_contain", l_end_contain},
                                      {"unsuspendable", l_unsuspendable},
                                      {"can_suspend", l_can_suspend},
                                      {NULL, NULL}};
