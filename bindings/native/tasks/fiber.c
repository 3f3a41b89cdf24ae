#include "native/tasks/fiber.h"

#include <stdlib.h>

#include "native/io/stream.h"
#include "native/loop/errors.h"
#include "native/loop/handle.h"
#include "native/loop/overrun.h"
#include "native/process/process.h"
#include "native/tasks/boundary.h"
#include "native/tasks/coroutines.h"
#include "native/tasks/group.h"
#include "native/tasks/inspect.h"
#include "native/tasks/scope.h"
#include "native/tasks/suspend.h"
#include "native/tasks/task.h"
#include "native/tasks/wait.h"

enum { MOST_SPARE_FIBERS = 64 };

// What fiber_main finds on its stack, below the function and its arguments.
enum { AT_HANDLER = 1, AT_ORIGIN };

void fiber_init(Fiber *fiber, Loop *loop, lua_State *thread) {
  *fiber =
      (Fiber){.thread = thread, .own_thread = thread, .loop = loop, .runnable.run = fiber_continue};
  fiber->waiter.fiber = fiber;
  list_init(&fiber->runnable.link);
  list_init(&fiber->waiter.link);
  list_init(&fiber->sibling);
  list_init(&fiber->member);
  list_init(&fiber->processes);
}

static void add_to_pool(Loop *loop, Fiber *fiber) {
  fiber->subject = loop->spare_fibers;
  loop->spare_fibers = fiber;
  loop->spare_fiber_count++;
}

static void destroy(Loop *loop, Fiber *fiber) {
  anchor_drop(&loop->anchors, &fiber->thread_anchor);
  anchor_drop(&loop->anchors, &fiber->origin_anchor);
  anchor_drop(&loop->anchors, &fiber->coroutine_anchor);
  list_remove(&fiber->sibling);
  free(fiber);
}

void fiber_add_spare(Loop *loop) {
  lua_State *L = loop->dispatcher;
  lua_State *thread = lua_newthread(L);
  Anchor thread_anchor = anchor_add(&loop->anchors, L);
  lua_pushboolean(L, false);
  Anchor origin_anchor = anchor_add(&loop->anchors, L);
  Fiber *fiber = malloc(sizeof *fiber);
  if (!fiber) raise_out_of_memory(L);
  fiber_init(fiber, loop, thread);
  fiber->thread_anchor = thread_anchor;
  fiber->origin_anchor = origin_anchor;
  *fiber_of(thread) = fiber;
  list_append(&loop->fibers, &fiber->sibling);
  add_to_pool(loop, fiber);
}

static int fiber_returned(lua_State *L, int status, lua_KContext context) {
  (void)context;
  Fiber *fiber = *fiber_of(L);
  if (status != LUA_OK && status != LUA_YIELD) {
    fiber->has_failed = true;
    return 1;
  }
  if (!fiber->origin || fiber->origin->kind != KIND_TASK) return 0;
  task_keep_results(L, (Task *)fiber->origin, AT_ORIGIN);
  return 0;
}

// The pcall lets <close> handlers wait while an error unwinds, and leaves the thread fit for reuse.
static int fiber_main(lua_State *L) {
  int argument_count = lua_gettop(L) - AT_ORIGIN - 1;
  return fiber_returned(
      L, lua_pcallk(L, argument_count, LUA_MULTRET, AT_HANDLER, 0, fiber_returned), 0);
}

Fiber *fiber_take(Loop *loop, Handle *origin, Group *owner) {
  Fiber *fiber = loop->spare_fibers;
  loop->spare_fibers = fiber->subject;
  loop->spare_fiber_count--;
  fiber->origin = origin;
  fiber->owner = owner;
  fiber->is_unref = origin && origin->flags & HANDLE_UNREF;
  fiber->is_hidden = origin && origin->flags & HANDLE_HIDDEN;
  loop->references += !fiber->is_unref;
  loop->fiber_count++;
  if (owner) group_enter(owner, fiber);

  lua_State *thread = fiber->thread;
  lua_pushcfunction(thread, fiber_main);
  lua_pushcfunction(thread, errors_trace);
  if (origin)
    anchor_push(&loop->anchors, origin->anchor, thread);
  else
    lua_pushnil(thread);
  return fiber;
}

Fiber *fiber_take_for(Loop *loop, Handle *handle, Group *owner) {
  int value_count = handle->value_count;
  enum { ROOM_TO_SPARE = 8 };
  if (value_count > ROOM_TO_SPARE &&
      !lua_checkstack(loop->spare_fibers->thread, value_count + ROOM_TO_SPARE)) {
    handle_cancel(loop, handle);
    raise_out_of_memory(loop->dispatcher);
  }
  Fiber *fiber = fiber_take(loop, handle, owner);
  for (int i = 1; i <= value_count; i++)
    lua_getiuservalue(fiber->thread, AT_ORIGIN + 1, i);
  return fiber;
}

void fiber_set_unref(Loop *loop, Fiber *fiber, bool is_unref) {
  loop->references += (size_t)fiber->is_unref - (size_t)is_unref;
  fiber->is_unref = is_unref;
}

static void recycle(Loop *loop, Fiber *fiber, bool is_reusable) {
  loop->references -= !fiber->is_unref;
  loop->fiber_count--;
  if (fiber->owner) group_leave(loop, fiber->owner, fiber);
  if (fiber->boundary) anchor_drop(&loop->anchors, &fiber->boundary);
  if (!is_reusable || loop->spare_fiber_count >= MOST_SPARE_FIBERS) {
    destroy(loop, fiber);
    return;
  }
  if (fiber->has_yielded) {
    lua_pushboolean(loop->dispatcher, false);
    anchor_set(&loop->anchors, fiber->origin_anchor, loop->dispatcher);
  }
  fiber->origin = NULL;
  fiber->swallowed = 0;
  fiber->has_yielded = fiber->is_cancelled = fiber->must_stop = fiber->has_failed = false;
  fiber->was_stopped = fiber->is_abandoned = fiber->is_connection = false;
  add_to_pool(loop, fiber);
}

// A boundary lies inside any run, but a hook's own tasks are for its lenient group to log.
static void offer_error(Loop *loop, Fiber *fiber, Ending *ending) {
  bool is_hook = fiber->owner && fiber->owner->is_lenient && !fiber->is_connection;
  if (fiber->boundary && !is_hook)
    boundary_take_error(loop, fiber, ending);
  else if (fiber->owner)
    group_take_error(loop, fiber->owner, ending);
}

// If it failed, its error is on top of the dispatcher's stack.
static void finish(Loop *loop, Fiber *fiber, bool is_reusable) {
  Ending ending = {.traceback = fiber->traceback};
  fiber->traceback = 0;
  if (fiber->has_failed) {
    ending.is_cancelled = errors_is_cancellation(loop->dispatcher, loop, -1);
    ending.is_unhandled = !ending.is_cancelled;
  }
  if (!list_is_empty(&fiber->processes)) processes_leave_fiber(loop, fiber);
  Handle *origin = fiber->origin;
  if (origin && origin->kind == KIND_TASK) {
    task_finish(loop, (Task *)origin, &ending);
  } else if (origin && origin->flags & HANDLE_BUSY) {
    origin->flags &= (uint8_t)~HANDLE_BUSY;
    if (loop->classes[origin->kind]->callback_ended)
      loop->classes[origin->kind]->callback_ended(loop, origin);
  }
  if (ending.is_unhandled) offer_error(loop, fiber, &ending);
  recycle(loop, fiber, is_reusable);
  if (ending.is_unhandled)
    errors_report(loop, &ending);
  else if (ending.traceback)
    anchor_drop(&loop->anchors, &ending.traceback);
}

// The innermost first, as an error would unwind them. Lua nests no more than 200.
static void close_threads(Loop *loop, Fiber *fiber,
                          lua_State *thread) { // NOLINT(misc-no-recursion)
  lua_State *inner = coroutines_inside(fiber, thread);
  if (inner) close_threads(loop, fiber, inner);
  overrun_close_thread(loop, thread);
  lua_settop(thread, 0);
}

// Ends a fiber that cannot be unwound by an error. Its <close> handlers run, but cannot wait. The
// error to end it with is on top of the dispatcher's stack.
static void abandon(Loop *loop, Fiber *fiber) {
  wait_end(loop, fiber);
  list_remove(&fiber->runnable.link);
  scopes_abandon(loop, fiber);
  close_threads(loop, fiber, fiber->own_thread);
  fiber->has_failed = true;
  finish(loop, fiber, false);
}

static void abandon_with(Loop *loop, Fiber *fiber, const char *problem) {
  lua_State *L = loop->dispatcher;
  anchor_drop(&loop->anchors, &fiber->traceback);
  inspect_push_traceback(L, fiber);
  fiber->traceback = anchor_add(&loop->anchors, L);
  lua_pushstring(L, problem);
  abandon(loop, fiber);
}

static void end_by_force(Loop *loop, Fiber *fiber) {
  if (!fiber->is_abandoned) {
    abandon_with(loop, fiber, STRAY_YIELD);
    return;
  }
  if (fiber->swallowed) errors_warn_of_swallowing(loop->dispatcher, fiber->thread);
  slot_push(loop, SLOT_CANCELLED, loop->dispatcher);
  abandon(loop, fiber);
}

static inline void resume(Loop *loop, Fiber *fiber, int argument_count) {
  lua_State *L = loop->dispatcher;
  loop->current = fiber;
  loop->has_dispatched = true;
  wait_reset_streak(loop);
  if (fiber->owner) {
    overrun_watch(loop, fiber->owner);
    suspend_consider(loop, fiber->owner);
  }
  int result_count = 0;
  int status = lua_resume(fiber->own_thread, NULL, argument_count, &result_count);
  loop->current = &loop->between;
  loop->overrun.stop_at = NEVER;
  if (!list_is_empty(&loop->corked)) streams_uncork(loop);

  if (status == LUA_YIELD) {
    if (!fiber->has_yielded && fiber->origin) {
      // Its stack holds the origin too, but coroutine.close could empty that.
      lua_pushvalue(L, 1);
      anchor_set(&loop->anchors, fiber->origin_anchor, L);
    }
    fiber->has_yielded = true;
    fiber->waiting_since = loop->turn_began;
    if (!fiber_is_waiting(fiber)) end_by_force(loop, fiber);
  } else if (status == LUA_OK) {
    if (result_count) lua_xmove(fiber->thread, L, 1);
    finish(loop, fiber, true);
  } else { // an error that the pcall could not catch
    fiber->thread = fiber->own_thread;
    lua_xmove(fiber->thread, L, 1);
    abandon(loop, fiber);
  }
  lua_settop(L, 0);
}

void fiber_start(Loop *loop, Fiber *fiber) {
  if (fiber->origin) {
    lua_pushvalue(fiber->thread, AT_ORIGIN + 1);
    lua_xmove(fiber->thread, loop->dispatcher, 1);
  }
  resume(loop, fiber, lua_gettop(fiber->thread) - 1);
}

static bool is_whole(const Fiber *fiber) {
  for (lua_State *thread = fiber->own_thread; thread != fiber->thread;
       thread = coroutines_inside(fiber, thread))
    if (lua_status(thread) != LUA_YIELD) return false;
  return fiber_is_intact(fiber);
}

static void end_unresumed(Loop *loop, Fiber *fiber) {
  if (fiber->owner) suspend_consider(loop, fiber->owner);
  if (fiber->is_abandoned)
    end_by_force(loop, fiber);
  else
    abandon_with(loop, fiber, "the coroutine of a waiting task was closed (use task:cancel)");
  lua_settop(loop->dispatcher, 0);
}

void fiber_continue(Loop *loop, Runnable *runnable) {
  Fiber *fiber = CONTAINER(runnable, Fiber, runnable);
  if (fiber == &loop->root)
    loop->must_leave = true;
  else if (!fiber->is_abandoned && is_whole(fiber))
    resume(loop, fiber, 0);
  else
    end_unresumed(loop, fiber);
}

void fibers_release(Loop *loop) {
  wait_end(loop, &loop->root);
  for (Link *at = loop->fibers.next; at != &loop->fibers; at = at->next)
    wait_end(loop, CONTAINER(at, Fiber, sibling));
}

void fibers_free(Loop *loop) {
  scopes_discard(loop, &loop->root);
  for (Link *at = loop->fibers.next, *next; at != &loop->fibers; at = next) {
    next = at->next;
    scopes_discard(loop, CONTAINER(at, Fiber, sibling));
    free(CONTAINER(at, Fiber, sibling));
  }
}
