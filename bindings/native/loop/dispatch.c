// A turn is a poll, and then the signals, fds and timers that it found ready. Before each of those
// the run queue is emptied, unless it has kept refilling itself for a millisecond: then it is
// backlogged, and waits for the end of the turn.
//
// A poll only records what is ready; Lua never runs inside it. All progress is kept in the Loop, so
// the dispatcher can return to the main chunk at any point and be entered again.
#include "native/loop/dispatch.h"

#include "core/loop/signals.h"
#include "core/net/outside.h"
#include "native/loop/arguments.h"
#include "native/loop/errors.h"
#include "native/loop/overrun.h"
#include "native/loop/prefetch.h"
#include "native/loop/shutdown.h"
#include "native/loop/signal.h"
#include "native/loop/timer.h"
#include "native/tasks/deadlock.h"
#include "native/tasks/fiber.h"
#include "native/tasks/wait.h"

static bool has_queued_work(const Loop *loop) {
  return !list_is_empty(&loop->ready) || !list_is_empty(&loop->batch);
}

// What was ready together runs together. Only what that makes ready can be put off, and one more
// batch runs first, so that a single slow step doesn't cost what it deferred its place.
static bool refill_batch(Loop *loop) {
  if (list_is_empty(&loop->ready)) return false;
  if (loop->backlog == BACKLOG_LAST_BATCH) loop->backlog = BACKLOG_AWAITS_POLL;
  if (loop->backlog != BACKLOG_NONE) return false;
  if (pace_is_spent(&loop->chain)) loop->backlog = BACKLOG_LAST_BATCH;
  list_append_all(&loop->batch, &loop->ready);
  return true;
}

static void run_from_batch(Loop *loop) {
  Runnable *runnable = CONTAINER(loop->batch.next, Runnable, link);
  if (runnable->run != fiber_continue && !loop->spare_fibers) {
    fiber_add_spare(loop);
    return; // a finalizer may have changed the batch
  }
  list_remove(&runnable->link);
  pace_step(&loop->chain);
  runnable->run(loop, runnable);
}

static bool fire_timer(Loop *loop) {
  // Virtual time stands still, so a chain of zero timers would always be due.
  if (loop->is_virtual) {
    pace_step(&loop->virtual_pace);
    if (pace_is_spent(&loop->virtual_pace)) loop->timers_due = 0;
  }
  TimerNode *node = loop->timers_due ? timer_queue_pop(loop->timers, loop->timers_due) : NULL;
  if (!node) {
    loop->timers_due = 0;
    return false;
  }
  if (loop->timers->upcoming_count > 1) prefetch_upcoming(loop);
  if (node->order & ORDER_IS_DEADLINE) {
    Deadline *deadline = CONTAINER(node, Deadline, node);
    deadline->expire(loop, deadline);
  } else {
    timer_fire(loop, node);
  }
  return true;
}

static bool dispatch_event(Loop *loop) {
  if (loop->backlog == BACKLOG_LAST_BATCH) loop->backlog = BACKLOG_NONE; // it was the last anyway
  pace_start(&loop->chain, 1);
  if (!loop->timers_due && list_is_empty(&loop->fds.ready) && !loop->has_signals_to_tell)
    return false;
  if (!loop->spare_fibers) fiber_add_spare(loop);
  if (loop->has_signals_to_tell && signal_tell_next(loop)) return true;
  if (list_is_empty(&loop->fds.ready)) return fire_timer(loop);
  if (loop->fd_event_count++ % PREFETCHED_READERS == 0) prefetch_readers(loop);
  fd_table_notify_next(&loop->fds);
  return true;
}

static void sleep_until(Loop *loop, Nanos deadline) {
  waker_set(&loop->waker, deadline);
  overrun_before_sleep(loop, deadline);
  fd_table_poll(&loop->fds, true);
}

static void wait_for_events(Loop *loop, bool may_block) {
  Nanos deadline = may_block && !loop->is_virtual ? timer_queue_next(loop->timers) : NEVER;
  if (!may_block || deadline != NEVER) loop->turn_began = clock_now();
  if (may_block && deadline > loop->turn_began) {
    sleep_until(loop, deadline);
  } else {
    // With no fd to ask about, libuv has only its own chores, which can wait a little.
    if (loop->fds.armed_count == 0 && loop->turn_began - loop->last_poll < MILLISECOND) return;
    fd_table_poll(&loop->fds, false);
  }
  loop->last_poll = loop->turn_began = clock_now();
}

static bool collect_events(Loop *loop) {
  list_append_all(&loop->fds.ready, &loop->fds.ready_soon);
  loop->has_signals_to_tell = loop->has_signals && signals_collect();
  return loop->has_signals_to_tell || !list_is_empty(&loop->fds.ready) || has_queued_work(loop);
}

// While another process may be about to answer, virtual time passes no faster than real time. That
// ends after a silence, or an idle subscription would slow a whole test. False if it may jump.
static bool await_reply(Loop *loop, Nanos jump) {
  static const Nanos LONGEST_SILENCE = 2 * SECOND;
  Nanos now = loop->turn_began;
  if (outside_peer_is_awaited(&loop->fds, true))
    loop->reply_awaited_until = now + LONGEST_SILENCE;
  else if (now >= loop->reply_awaited_until || !outside_peer_is_awaited(&loop->fds, false))
    return false;
  if (loop->waited_for_reply >= jump) return false;
  Nanos deadline = nanos_add(now, jump - loop->waited_for_reply);
  if (deadline > loop->reply_awaited_until) deadline = loop->reply_awaited_until;
  sleep_until(loop, deadline);
  loop->last_poll = loop->turn_began = clock_now();
  loop->waited_for_reply += loop->turn_began - now;
  return true;
}

static void poll_virtual(Loop *loop, bool may_block) {
  wait_for_events(loop, false);
  Nanos next = timer_queue_next(loop->timers);
  if (!collect_events(loop) && may_block && next > loop->virtual_now) {
    if (next == NEVER || loop->clock_holds > 0) {
      wait_for_events(loop, true);
    } else if (!await_reply(loop, next - loop->virtual_now)) {
      loop->virtual_now = next;
      loop->waited_for_reply = 0;
    }
  }
  collect_events(loop);
  loop->timers_due = loop->virtual_now;
  pace_start(&loop->virtual_pace, 64);
}

static void poll_real(Loop *loop, bool may_block) {
  wait_for_events(loop, may_block);
  collect_events(loop);
  Nanos next = timer_queue_next(loop->timers);
  if (next > loop->turn_began) return;
  loop->timers_due = loop->turn_began;
  loop->lag = loop->turn_began - next;
  if (loop->lag > loop->worst_lag) loop->worst_lag = loop->lag;
}

static void begin_turn(Loop *loop) {
  bool may_block = !has_queued_work(loop) && list_is_empty(&loop->fds.ready_soon) &&
                   loop->run_mode != RUN_NOWAIT &&
                   !(loop->run_mode == RUN_ONCE && loop->has_dispatched);
  if (loop->is_virtual)
    poll_virtual(loop, may_block);
  else
    poll_real(loop, may_block);
  overrun_after_poll(loop);
  loop->has_polled = true;
}

static bool run_has_ended(const Loop *loop) {
  if (loop->run_mode == RUN_NONE || loop->exit_phase != EXIT_NONE) return false;
  if (loop->references == 0) return true;
  if (loop->run_mode == RUN_DEFAULT) return false;
  if (loop->event_sources == 0 && !has_queued_work(loop)) return true;
  return loop->has_polled && (loop->has_dispatched || loop->run_mode == RUN_NOWAIT);
}

// Nothing of this turn is left to run.
static void end_turn(Loop *loop) {
  if (loop->backlog == BACKLOG_POLLED) { // its share of the time comes before the next poll
    loop->backlog = BACKLOG_NONE;
    return;
  }
  if (loop->exit_phase != EXIT_NONE && shutdown_progress(loop)) return;
  if (run_has_ended(loop) && loop->root.is_parked) {
    wait_wake_first(loop, &loop->root);
  } else if (has_queued_work(loop) || !deadlock_report(loop)) {
    loop->backlog = has_queued_work(loop) ? BACKLOG_POLLED : BACKLOG_NONE;
    begin_turn(loop);
  }
}

static int dispatch(lua_State *L) {
  Loop *loop = lua_touserdata(L, 1);
  lua_settop(L, 0);
  while (!loop->must_leave) {
    if (loop->has_failure && loop->root.is_parked) {
      errors_deliver_failure(loop);
      break;
    }
    if (!list_is_empty(&loop->batch) || refill_batch(loop))
      run_from_batch(loop);
    else if (!dispatch_event(loop))
      end_turn(loop);
  }
  return 0;
}

void dispatch_until_root_wakes(Loop *loop) {
  enum { MOST_FAILURES = 5 };
  lua_State *L = loop->dispatcher;
  lua_State *coroutine = loop->coroutine;
  loop->coroutine = NULL;
  loop->root.waiting_since = loop->turn_began;
  loop->current = &loop->between;
  loop->must_leave = false;
  for (int failures = 0; !loop->must_leave; failures++) {
    lua_pushcfunction(L, dispatch);
    lua_pushlightuserdata(L, loop);
    if (lua_pcall(L, 1, 0, 0) == LUA_OK) break;
    // The dispatcher's own errors are those of memory.
    if (failures == MOST_FAILURES) shutdown_give_up();
    lua_gc(L, LUA_GCCOLLECT);
    lua_pushnil(L);
    errors_fail(L, loop);
    if (loop->has_failure && loop->root.is_parked) errors_deliver_failure(loop);
  }
  loop->run_mode = RUN_NONE;
  loop->root.thread = loop->main_thread;
  loop->current = &loop->root;
  loop->coroutine = coroutine;
  wait_reset_streak(loop);
}

static int run_ended(lua_State *L, Loop *loop, Fiber *root) {
  (void)root;
  lua_pushboolean(L, loop->references > 0);
  return 1;
}

static int run(lua_State *L, Loop *loop, RunMode mode) {
  if (loop->current != &loop->root)
    return luaL_error(L, "ev.run cannot be called from a task or a callback: the loop is running");
  if (loop->is_run_disabled) return run_ended(L, loop, &loop->root);
  if (wait_park(L, &loop->root, WAIT_FOR_TASK, run_ended)) loop->run_mode = mode;
  loop->has_polled = loop->has_dispatched = false;
  loop->backlog = BACKLOG_NONE;
  pace_start(&loop->chain, 1);
  return wait_suspend(L, loop, &loop->root);
}

static int l_run(lua_State *L) {
  static const char *const MODES[] = {"default", "once", "nowait", NULL};
  Loop *loop = loop_of(L);
  RunMode mode = (RunMode)(RUN_DEFAULT + luaL_checkoption(L, 1, "default", MODES));
  check_no_more(L, 1);
  if (loop->current == &loop->root) loop->is_stop_pending = false;
  return run(L, loop, mode);
}

int dispatch_run_to_end(lua_State *L) {
  Loop *loop = loop_find(L);
  return loop->is_stop_pending ? 0 : run(L, loop, RUN_DEFAULT);
}

static int l_stop(lua_State *L) {
  Loop *loop = loop_of(L);
  check_no_more(L, lua_type(L, 1) == LUA_TSTRING); // as a signal's listener it gets the name
  if (loop->run_mode == RUN_NONE) {
    loop->is_stop_pending = true;
  } else if (loop->root.is_parked && loop->exit_phase == EXIT_NONE && !loop->has_failure) {
    wait_end(loop, &loop->root);
    loop->must_leave = true;
  }
  return 0;
}

static int l_disable_run(lua_State *L) {
  loop_of(L)->is_run_disabled = true;
  return 0;
}

const luaL_Reg DISPATCH_FUNCTIONS[] = {{"run", l_run}, {"stop", l_stop}, {NULL, NULL}};
const luaL_Reg DISPATCH_INTERNALS[] = {{"disable_run", l_disable_run}, {NULL, NULL}};
