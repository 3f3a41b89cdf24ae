#include "native/tasks/deadlock.h"

#include "native/loop/errors.h"
#include "native/loop/shutdown.h"
#include "native/tasks/group.h"
#include "native/tasks/inspect.h"
#include "native/tasks/wait.h"

static bool is_stuck(const Fiber *fiber) {
  return fiber->is_parked && !fiber->is_unref;
}

// Pushes the message, and then the tracebacks unless they are part of it.
static void push_report(lua_State *L, Loop *loop, bool is_one_text) {
  enum { MOST_SHOWN = 20 };
  int stuck = 0;
  lua_pushliteral(L, "");
  if (inspect_main_chunk_waits(loop) && !loop->test) {
    stuck++;
    lua_pushliteral(L, "\nthe main chunk\n");
    inspect_push_traceback(L, &loop->root);
    lua_concat(L, 3);
  }
  for (Link *at = loop->fibers.next; at != &loop->fibers; at = at->next) {
    Fiber *fiber = CONTAINER(at, Fiber, sibling);
    if (!is_stuck(fiber) || ++stuck > MOST_SHOWN) continue;
    lua_pushliteral(L, "\na task\n");
    inspect_push_traceback(L, fiber);
    lua_concat(L, 3);
  }
  const char *tracebacks = lua_tostring(L, -1);
  lua_pushfstring(L, "deadlock: %d %s with nothing left to wake %s%s", stuck,
                  stuck == 1 ? "task waits" : "tasks wait", stuck == 1 ? "it" : "them",
                  is_one_text ? tracebacks : "");
  lua_pushstring(L, !is_one_text && *tracebacks ? tracebacks + 1 : "");
}

static void fail_test(lua_State *L, Loop *loop) {
  push_report(L, loop, true);
  lua_pop(L, 1);
  Anchor traceback = 0;
  group_keep_error(L, loop, loop->test, &traceback);
  group_cancel(loop, &loop->test->handle);
}

static void fail_script(lua_State *L, Loop *loop) {
  push_report(L, loop, !loop->is_hosted);
  bool was_exiting = loop->exit_phase != EXIT_NONE;
  errors_fail(L, loop);
  if (was_exiting) {
    shutdown_advance(loop);
  } else if (!loop->is_hosted) { // or every later run would report them again
    for (Link *at = loop->fibers.next; at != &loop->fibers; at = at->next)
      if (is_stuck(CONTAINER(at, Fiber, sibling))) wait_cancel(loop, CONTAINER(at, Fiber, sibling));
  }
}

// The real clock's timers count as event sources, but stand still during a test.
static bool is_test_idle_for_good(Loop *loop) {
  return loop->fds.armed_count == 0 && list_is_empty(&loop->fds.ready_soon) &&
         loop->active_counts[KIND_SIGNAL] == 0 && loop->clock_holds == 0 &&
         timer_queue_next(loop->timers) == NEVER;
}

bool deadlock_report(Loop *loop) {
  bool is_deadlock = loop->event_sources == 0 && loop->departures == 0;
  bool is_in_test = loop->test && !group_is_cancelled(loop->test);
  if (!is_deadlock && !(is_in_test && is_test_idle_for_good(loop))) return false;
  (is_in_test ? fail_test : fail_script)(loop->dispatcher, loop);
  lua_settop(loop->dispatcher, 0);
  return true;
}
