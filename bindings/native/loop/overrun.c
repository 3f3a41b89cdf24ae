#include "native/loop/overrun.h"

#include <stdio.h>
#include <string.h>

#include "core/log/log_line.h"
#include "native/tasks/group.h"

// The kernel timer is set this much late, and so need not be moved at every turn. It is also how
// long clean-up code may run at a stretch once its run's time is up.
#define SLACK (100 * MILLISECOND)

static void ring_by(Loop *loop, Nanos deadline) {
  if (deadline < loop->overrun.alarm.deadline) alarm_set(&loop->overrun.alarm, deadline);
}

static void warn(lua_State *L, Nanos held) {
  lua_Debug place = {.currentline = -1};
  for (int level = 0; place.currentline < 0 && lua_getstack(L, level, &place); level++)
    lua_getinfo(L, "Sl", &place);
  if (place.currentline < 0) return; // many short steps, and no one place to blame
  char message[LUA_IDSIZE + 128];
  (void)snprintf(message, sizeof message,
                 "%s:%d: this code has held the loop for %.1f s; nothing else runs until it waits",
                 place.short_src, place.currentline, nanos_to_seconds(held));
  log_event("warn", message, NULL);
}

// Unlike an error, a yield cannot be swallowed by a pcall. From a coroutine of the script's own it
// reaches the thread that resumed that, which has the hook too.
static void stop(lua_State *L, Loop *loop, const lua_Debug *event) {
  Fiber *fiber = loop->current;
  if (fiber->owner) group_time_out(L, loop, fiber->owner);
  if (event->event != LUA_HOOKCOUNT) return; // only that kind of hook may yield
  if (fiber->thread && lua_isyieldable(L)) {
    fiber->is_abandoned = L == fiber->thread;
    fiber->swallowed = 0;
    lua_yield(L, 0);
    return;
  }
  // The <close> handlers that the error meets get some time, but only once.
  if (L == loop->overrun.closing || !fiber->was_stopped)
    loop->overrun.stop_at = clock_now() + SLACK;
  fiber->was_stopped = true;
  slot_push(loop, SLOT_CANCELLED, L);
  lua_error(L);
}

static void hook(lua_State *L, lua_Debug *event) {
  Loop *loop = loop_find(L);
  Nanos now = clock_now();
  if (now >= loop->overrun.warn_at && !loop->is_run_disabled) {
    warn(L, now - loop->overrun.warn_at + SECOND);
    loop->overrun.warn_at = NEVER;
  }
  if (now >= loop->overrun.stop_at) {
    stop(L, loop, event);
    return;
  }
  lua_sethook(L, loop->overrun.displaced_hook, loop->overrun.displaced_mask,
              loop->overrun.displaced_count);
  alarm_set(&loop->overrun.alarm, loop->overrun.stop_at);
  if (now < loop->overrun.warn_at) ring_by(loop, loop->overrun.warn_at);
}

// The coroutine that `thread` is resuming, which is the first argument of coroutine.resume and the
// first upvalue of what coroutine.wrap returns. This only reads, as a signal handler must.
static lua_State *resumed_by(lua_State *thread) {
  lua_State *inner = lua_tothread(thread, lua_upvalueindex(1));
  if (!inner) inner = lua_tothread(thread, 1);
  lua_Debug frame;
  return inner && lua_status(inner) == LUA_OK && lua_getstack(inner, 0, &frame) ? inner : NULL;
}

// A hook reaches one thread. If that has not met it by the next ring, it is inside a C function,
// which may be running a coroutine of the script's own.
static void ring(Alarm *alarm) {
  enum { DEEPEST = 200 }; // Lua's own limit
  Loop *loop = CONTAINER(alarm, Loop, overrun.alarm);
  lua_State *thread = loop->current->thread ? loop->current->thread : loop->overrun.closing;
  for (int depth = 0; thread && lua_gethook(thread) == hook; depth++)
    thread = depth < DEEPEST ? resumed_by(thread) : NULL;
  if (!thread) return;
  loop->overrun.displaced_hook = lua_gethook(thread);
  loop->overrun.displaced_mask = lua_gethookmask(thread);
  loop->overrun.displaced_count = lua_gethookcount(thread);
  // The return hook catches a blocking call that is the last thing its callback does.
  lua_sethook(thread, hook, LUA_MASKCOUNT | LUA_MASKRET, 1);
  alarm_set(alarm, clock_now() + SLACK);
}

void overrun_open(lua_State *L, Loop *loop) {
  int error = alarm_open(&loop->overrun.alarm, ring);
  if (error) luaL_error(L, "cannot create a timer: %s", strerror(error));
}

void overrun_after_poll(Loop *loop) {
  if (!loop->is_hosted) return;
  Nanos now = loop->turn_began;
  loop->overrun.is_mostly_idle = now - loop->overrun.last_turn > 10 * MILLISECOND;
  loop->overrun.last_turn = now;
  loop->overrun.warn_at = now + SECOND;
  Nanos rings_at = loop->overrun.alarm.deadline;
  if (rings_at < now + SECOND || rings_at == NEVER)
    alarm_set(&loop->overrun.alarm, now + SECOND + SLACK);
}

// A busy loop leaves the timer on, and is woken by it once if it then falls idle.
void overrun_before_sleep(Loop *loop, Nanos wakes_at) {
  if (loop->overrun.is_mostly_idle && wakes_at > loop->overrun.alarm.deadline)
    alarm_set(&loop->overrun.alarm, NEVER);
}

void overrun_watch(Loop *loop, const Group *owner) {
  if (owner->stop_at == NEVER) return;
  Nanos now = loop_now(loop);
  Nanos left = owner->stop_at > now + SLACK ? owner->stop_at - now : SLACK;
  loop->overrun.stop_at = nanos_add(loop->is_virtual ? clock_now() : now, left);
  ring_by(loop, loop->overrun.stop_at);
}

void overrun_close_thread(Loop *loop, lua_State *thread) {
  lua_sethook(thread, NULL, 0, 0);
  loop->overrun.closing = thread;
  loop->overrun.stop_at = clock_now() + SECOND;
  ring_by(loop, loop->overrun.stop_at);
  lua_resetthread(thread);
  loop->overrun.closing = NULL;
  loop->overrun.stop_at = NEVER;
}
