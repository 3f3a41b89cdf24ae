#include "native/loop/overrun.h"

#include <stdio.h>
#include <string.h>

#include "core/log/log_line.h"
#include "native/loop/debug_hooks.h"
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
// is passed on to the loop, or else reaches the thread that resumed that, which then gets the hook.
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
  loop->overrun.hooked = NULL;
  debug_hooks_restore(L, loop);
  alarm_set(&loop->overrun.alarm, loop->overrun.stop_at);
  if (now < loop->overrun.warn_at) ring_by(loop, loop->overrun.warn_at);
}

void overrun_hook(Loop *loop, lua_State *thread) {
  loop->overrun.hooked = thread;
  // The return hook catches a blocking call that is the last thing its callback does.
  lua_sethook(thread, hook, LUA_MASKCOUNT | LUA_MASKRET, 1);
}

// This is a signal handler, where lua_sethook is the one call of Lua's that is safe. A hook reaches
// one thread, which may be about to resume another, so there is a second ring.
static void ring(Alarm *alarm) {
  Loop *loop = CONTAINER(alarm, Loop, overrun.alarm);
  lua_State *thread = loop->coroutine ? loop->coroutine : loop->current->thread;
  if (!thread) thread = loop->overrun.closing;
  if (!thread) return;
  if (thread != loop->overrun.hooked) alarm_set(alarm, clock_now() + SLACK);
  overrun_hook(loop, thread);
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
  loop->overrun.hooked = NULL;
  loop->overrun.closing = thread;
  loop->overrun.stop_at = clock_now() + SECOND;
  ring_by(loop, loop->overrun.stop_at);
  lua_resetthread(thread);
  loop->overrun.closing = NULL;
  loop->overrun.stop_at = NEVER;
}
