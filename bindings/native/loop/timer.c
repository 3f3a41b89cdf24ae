#include "native/loop/timer.h"

#include <math.h>
#include <stdio.h>

#include "native/loop/arguments.h"
#include "native/loop/handle.h"
#include "native/tasks/fiber.h"
#include "native/tasks/group.h"

enum { PERIODIC = HANDLE_OWN_FLAG };

typedef struct {
  Handle handle;
  TimerNode node;
  Nanos interval;
} Timer;

typedef struct {
  Timer timer;
  uint64_t runs, missed;
} Ticker;

bool timer_repeats(const Handle *timer) {
  return timer->flags & PERIODIC;
}

static Ticker *as_ticker(Timer *timer) {
  return timer_repeats(&timer->handle) ? (Ticker *)timer : NULL;
}

// The next tick counts from this one's deadline, not from now, so there is no drift.
static bool tick(Loop *loop, Ticker *ticker) {
  Timer *timer = &ticker->timer;
  Nanos passed = (loop_now(loop) - timer->node.deadline) / timer->interval;
  Nanos last = timer->node.deadline + passed * timer->interval;
  timer_queue_arm(loop->timers, &timer->node, nanos_add(last, timer->interval));
  bool is_busy = timer->handle.flags & HANDLE_BUSY;
  ticker->missed += passed + is_busy;
  ticker->runs += !is_busy;
  timer->handle.flags |= HANDLE_BUSY;
  return !is_busy;
}

Handle *timer_handle(TimerNode *node) {
  return &CONTAINER(node, Timer, node)->handle;
}

void timer_fire(Loop *loop, TimerNode *node) {
  Timer *timer = CONTAINER(node, Timer, node);
  Ticker *ticker = as_ticker(timer);
  if (ticker && !tick(loop, ticker)) return;
  Fiber *fiber = fiber_take_for(loop, &timer->handle, group_owner_of(loop, &timer->handle));
  if (!ticker) {
    timer->handle.runs++;
    handle_stop(loop, &timer->handle);
  }
  fiber_start(loop, fiber);
}

static void arm(lua_State *L, Loop *loop, Timer *timer, int index) {
  if (!handle_is_active(&timer->handle)) handle_start(L, loop, &timer->handle, index);
  if (loop->is_virtual) timer_disarm(&timer->node); // it may be in the real clock's queue
  timer_queue_arm(loop->timers, &timer->node, nanos_add(loop_now(loop), timer->interval));
}

static void cancel(Loop *loop, Handle *handle) {
  timer_disarm(&((Timer *)handle)->node);
  handle_stop(loop, handle);
}

static Nanos check_period(lua_State *L, int index) {
  double seconds = check_seconds(L, index, "period");
  luaL_argcheck(L, seconds > 0, index, "period must be above 0");
  Nanos period = nanos_from_seconds(seconds);
  return period ? period : 1;
}

static int create(lua_State *L, Loop *loop, Nanos interval, bool is_periodic) {
  check_callback(L, 2);
  size_t size = is_periodic ? sizeof(Ticker) : sizeof(Timer);
  Timer *timer = (Timer *)handle_new_callback(L, loop, KIND_TIMER, size, 2);
  timer->handle.flags = is_periodic ? PERIODIC : 0;
  timer->interval = interval;
  timer->node.order = loop_next_order(loop);
  arm(L, loop, timer, -1);
  return 1;
}

static int l_after(lua_State *L) {
  return create(L, loop_of(L), check_duration(L, 1, "delay"), false);
}

static int l_every(lua_State *L) {
  return create(L, loop_of(L), check_period(L, 1), true);
}

static int l_reset(lua_State *L) {
  Loop *loop = loop_of(L);
  Timer *timer = handle_check(L, loop, 1, KIND_TIMER);
  check_no_more(L, 2);
  if (!lua_isnoneornil(L, 2))
    timer->interval = as_ticker(timer) ? check_period(L, 2) : check_duration(L, 2, "delay");
  arm(L, loop, timer, 1);
  lua_pushvalue(L, 1);
  return 1;
}

static double seconds_or_huge(Nanos nanos) {
  return nanos == NEVER ? HUGE_VAL : nanos_to_seconds(nanos);
}

static double remaining(const Loop *loop, const Timer *timer) {
  Nanos now = loop_now(loop);
  if (!handle_is_active(&timer->handle) || timer->node.deadline < now) return 0;
  return seconds_or_huge(timer->node.deadline == NEVER ? NEVER : timer->node.deadline - now);
}

static int l_info(lua_State *L) {
  Loop *loop = loop_of(L);
  Timer *timer = handle_check(L, loop, 1, KIND_TIMER);
  check_no_more(L, 1);
  const Ticker *ticker = as_ticker(timer);
  lua_createtable(L, 0, 4);
  lua_pushnumber(L, remaining(loop, timer));
  lua_setfield(L, -2, "remaining");
  lua_pushinteger(L, (lua_Integer)(ticker ? ticker->runs : timer->handle.runs));
  lua_setfield(L, -2, "runs");
  lua_pushinteger(L, (lua_Integer)(ticker ? ticker->missed : 0));
  lua_setfield(L, -2, "missed");
  if (!ticker) return 1;
  lua_pushnumber(L, seconds_or_huge(timer->interval));
  lua_setfield(L, -2, "period");
  return 1;
}

static const char *describe(lua_State *L, Loop *loop, Handle *handle) {
  Timer *timer = (Timer *)handle;
  if (!handle_is_active(handle)) return "inactive";
  char text[80];
  if (as_ticker(timer))
    (void)snprintf(text, sizeof text, "every %gs, next in %.3fs", seconds_or_huge(timer->interval),
                   remaining(loop, timer));
  else
    (void)snprintf(text, sizeof text, "in %.3fs", remaining(loop, timer));
  return lua_pushstring(L, text);
}

static int l_clear_timers(lua_State *L) {
  Loop *loop = loop_of(L);
  check_no_more(L, 0);
  lua_Integer count = 0;
  Anchor at = 0;
  for (Handle *handle; (handle = handle_next(loop, &at));) {
    if (handle->kind != KIND_TIMER || handle->flags & HANDLE_HIDDEN) continue;
    cancel(loop, handle);
    count++;
  }
  lua_pushinteger(L, count);
  return 1;
}

static const luaL_Reg METHODS[] = {{"reset", l_reset}, {"info", l_info}, {NULL, NULL}};

const HandleClass TIMER_CLASS = {.kind = KIND_TIMER,
                                 .name = "timer",
                                 .methods = METHODS,
                                 .cancel = cancel,
                                 .describe = describe,
                                 .keeps_values = true};

const luaL_Reg TIMER_FUNCTIONS[] = {
    {"after", l_after}, {"every", l_every}, {"clear_timers", l_clear_timers}, {NULL, NULL}};
