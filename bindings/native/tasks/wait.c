#include "native/tasks/wait.h"

#include "native/loop/dispatch.h"
#include "native/loop/errors.h"
#include "native/tasks/scope.h"

enum { MOST_SWALLOWED = 100 };

bool wait_is_possible(lua_State *L, const Fiber *fiber) {
  const Loop *loop = fiber->loop;
  // The collector answers -1 while it runs a finalizer.
  if (fiber == &loop->root) return loop->exit_phase != EXIT_DONE && lua_gc(L, LUA_GCISRUNNING) >= 0;
  return L == fiber->thread && lua_isyieldable(L);
}

static void refuse(lua_State *L, const Fiber *fiber) {
  const char *place = "a C function that cannot yield, such as require, or a callback of "
                      "table.sort or string.gsub";
  if (lua_gc(L, LUA_GCISRUNNING) < 0)
    place = "a finalizer (__gc)";
  else if (!fiber->thread || fiber == &fiber->loop->root)
    place = "the clean-up of a task that was stopped by force";
  else if (L != fiber->thread && L != fiber->loop->coroutine)
    place = "a coroutine that was resumed from C, or by a library that was loaded before evhost";
  luaL_error(L, "cannot wait inside %s", place);
}

static int raise_cancellation(lua_State *L, Loop *loop, Fiber *fiber) {
  if (fiber->swallowed < MOST_SWALLOWED) {
    fiber->swallowed++;
  } else if (fiber == &loop->root) {
    errors_root_swallows(L, loop);
  } else if (wait_is_possible(L, fiber)) {
    fiber->is_abandoned = true;
    return lua_yield(L, 0);
  }
  slot_push(loop, SLOT_CANCELLED, L);
  return lua_error(L);
}

// Another may have run meanwhile and cancelled it, and nothing is done yet that would be lost.
static int take_up(lua_State *L, Loop *loop, Fiber *fiber) {
  return fiber->must_stop ? raise_cancellation(L, loop, fiber) : fiber->postponed(L, loop, fiber);
}

bool wait_park(lua_State *L, Fiber *fiber, WaitKind kind, WaitStep next) {
  Loop *loop = fiber->loop;
  if (!wait_is_possible(L, fiber)) refuse(L, fiber);
  if (fiber == &loop->root) fiber->thread = L;
  if (fiber->must_stop) {
    fiber->step = raise_cancellation;
    loop_enqueue(loop, &fiber->runnable);
    return false;
  }
  fiber->step = next;
  fiber->is_parked = true;
  fiber->awaits_event = kind == WAIT_FOR_EVENT && !(fiber->is_hidden && fiber->is_unref);
  loop->event_sources += fiber->awaits_event;
  return true;
}

int wait_in_line(lua_State *L, Fiber *fiber, WaitKind kind, Link *line, WaitStep next) {
  if (wait_park(L, fiber, kind, next)) list_append(line, &fiber->waiter.link);
  return WAITING;
}

// A fiber that has used up one streak is timed from the start of its next.
static int take_up_timed(lua_State *L, Loop *loop, Fiber *fiber) {
  pace_start_now(&loop->streak);
  return take_up(L, loop, fiber);
}

static int postpone(lua_State *L, Fiber *fiber, WaitStep by, WaitStep next) {
  if (wait_park(L, fiber, WAIT_FOR_TASK, by)) {
    fiber->postponed = next;
    wait_wake(fiber->loop, fiber);
  }
  return WAITING;
}

int wait_for_others(lua_State *L, Fiber *fiber, WaitStep next) {
  return postpone(L, fiber, take_up, next);
}

int wait_interpose(lua_State *L, Loop *loop, Fiber *fiber, WaitStep step) {
  if (wait_is_possible(L, fiber)) {
    if (!fiber->must_stop && loop->backlog < BACKLOG_AWAITS_POLL)
      loop->backlog = BACKLOG_AWAITS_POLL;
    return postpone(L, fiber, take_up_timed, step);
  }
  return fiber->must_stop ? raise_cancellation(L, loop, fiber) : step(L, loop, fiber);
}

void wait_on_timer(Loop *loop, Deadline *timer) {
  wait_wake_first(loop, CONTAINER(timer, Fiber, timer));
}

void wait_set_timer(Fiber *fiber, Nanos delay) {
  deadline_start(fiber->loop, &fiber->timer, delay, wait_on_timer);
}

void wait_end(Loop *loop, Fiber *fiber) {
  if (!fiber->is_parked) return;
  fiber->is_parked = false;
  loop->event_sources -= fiber->awaits_event;
  list_remove(&fiber->waiter.link);
  deadline_stop(&fiber->timer);
  void (*release)(Loop *, Fiber *) = fiber->release;
  fiber->release = NULL;
  if (release) release(loop, fiber);
}

void wait_wake(Loop *loop, Fiber *fiber) {
  wait_end(loop, fiber);
  loop_enqueue(loop, &fiber->runnable);
}

void wait_wake_first(Loop *loop, Fiber *fiber) {
  wait_end(loop, fiber);
  list_append(&loop->batch, &fiber->runnable.link);
}

void wait_wake_all(Loop *loop, Link *line) {
  while (!list_is_empty(line))
    wait_wake(loop, wait_first(line));
}

void wait_forget_all(Link *line) {
  while (!list_is_empty(line))
    list_remove(line->next);
}

void wait_update_cancellation(Loop *loop, Fiber *fiber) {
  fiber->must_stop = scopes_are_cancelled(fiber);
  if (!fiber->must_stop || !fiber->is_parked) return;
  wait_wake(loop, fiber);
  fiber->step = raise_cancellation;
}

void wait_cancel(Loop *loop, Fiber *fiber) {
  fiber->is_cancelled = true;
  wait_update_cancellation(loop, fiber);
}

static int resumed(lua_State *L, int status, lua_KContext top) {
  (void)status;
  Fiber *fiber = *fiber_of(L);
  Loop *loop = loop_of(L);      // before the fiber, which is gone if Lua is closing
  if (loop->current != fiber) { // a script resumed our coroutine: drop its values, and wait on
    lua_settop(L, (int)top + fiber->has_delivery);
    loop->refused_resume = L;
    return lua_yieldk(L, 0, top, resumed);
  }
  return wait_finish(L, loop, fiber, fiber->step(L, loop, fiber));
}

int wait_suspend(lua_State *L, Loop *loop, Fiber *fiber) {
  if (fiber != &loop->root) {
    fiber->has_delivery = false;
    return lua_yieldk(L, 0, lua_gettop(L), resumed);
  }
  int results = WAITING;
  while (results == WAITING) {
    dispatch_until_root_wakes(loop);
    results = fiber->step(L, loop, fiber);
  }
  return results;
}

int wait_return_nothing(lua_State *L, Loop *loop, Fiber *fiber) {
  (void)L, (void)loop, (void)fiber;
  return 0;
}

int wait_return_top(lua_State *L, Loop *loop, Fiber *fiber) {
  (void)L, (void)loop, (void)fiber;
  return 1;
}
