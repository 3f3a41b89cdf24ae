// The one way to wait.
//
// An operation is a WaitStep: it returns the number of its results, or parks the fiber and returns
// WAITING. Its Lua function hands that to wait_finish:
//
//   static int l_recv(lua_State *L) {
//     Loop *loop = loop_of(L);
//     ...check the arguments...
//     return wait_perform(L, loop, recv_step);
//   }
//
// To park, call wait_park and, if it returns true, put the fiber where an event will find it: its
// `waiter` in a list, its `timer` started, or something else that `release` undoes. Whoever has
// the event calls wait_wake, and the next step runs on the same Lua stack. Waking and cancelling
// both undo all three, so a wait needs no code of its own for cancellation or timeouts.
#pragma once

#include "native/loop/state.h"

enum { WAITING = -1 };

typedef enum {
  WAIT_FOR_TASK, // only other Lua code can end it, so it can be part of a deadlock
  WAIT_FOR_EVENT
} WaitKind;

// Raises if the running code cannot wait. False if the fiber is cancelled: return WAITING all the
// same, and the cancellation is raised after others have run.
bool wait_park(lua_State *L, Fiber *fiber, WaitKind kind, WaitStep next);

// Parks at the end of `line`, and returns WAITING.
int wait_in_line(lua_State *L, Fiber *fiber, WaitKind kind, Link *line, WaitStep next);

// Lets all that is ready run first, and returns WAITING.
int wait_for_others(lua_State *L, Fiber *fiber, WaitStep next);

// Wakes the parked fiber after `delay`, if nothing else has.
void wait_set_timer(Fiber *fiber, Nanos delay);
void wait_on_timer(Loop *loop, Deadline *timer);

// Takes the fiber out of all that it waits in, and nothing more.
void wait_end(Loop *loop, Fiber *fiber);

// From Lua's doing: the fiber joins the run queue.
void wait_wake(Loop *loop, Fiber *fiber);

// From an fd or a timer: the fiber runs now, in the event's place in the order.
void wait_wake_first(Loop *loop, Fiber *fiber);

void wait_wake_all(Loop *loop, Link *line);

// Empties a line that is going away. Its fibers can then only be cancelled.
void wait_forget_all(Link *line);

static inline Fiber *wait_first(const Link *line) {
  return CONTAINER(line->next, Waiter, link)->fiber;
}

// For a fiber's own coroutine, and for any other while a fiber waits in it.
static inline Fiber **fiber_of(lua_State *thread) {
  return lua_getextraspace(thread);
}

// This tells our yields from the script's, as lua_resume leaves nothing on the stack that would.
static inline bool fiber_is_waiting(const Fiber *fiber) {
  return fiber->is_parked || !list_is_empty(&fiber->runnable.link);
}

// False once a script has closed a parked fiber's coroutine behind our back.
static inline bool fiber_is_intact(const Fiber *fiber) {
  return fiber == &fiber->loop->root || lua_status(fiber->thread) == LUA_YIELD;
}

// Moves the value on top of L to the top of a parked fiber's stack.
static inline void wait_deliver(lua_State *L, Fiber *fiber) {
  if (fiber_is_intact(fiber)) {
    lua_xmove(L, fiber->thread, 1);
    fiber->has_delivery = true;
  } else {
    lua_pop(L, 1);
  }
}

void wait_cancel(Loop *loop, Fiber *fiber);

// Call after any change to the fiber's scopes.
void wait_update_cancellation(Loop *loop, Fiber *fiber);

bool wait_is_possible(lua_State *L, const Fiber *fiber);

int wait_suspend(lua_State *L, Loop *loop, Fiber *fiber);

static inline int wait_finish(lua_State *L, Loop *loop, Fiber *fiber, int results) {
  return results == WAITING ? wait_suspend(L, loop, fiber) : results;
}

static inline void wait_reset_streak(Loop *loop) {
  enum { UNTIMED_OPERATIONS = 6 };
  pace_start(&loop->streak, UNTIMED_OPERATIONS);
}

int wait_interpose(lua_State *L, Loop *loop, Fiber *fiber, WaitStep step);

// Runs a step that might not need to wait. It raises all the same if the fiber is cancelled, and
// lets the loop run if the fiber has had it for a millisecond.
static inline int wait_attempt(lua_State *L, Loop *loop, Fiber *fiber, WaitStep step) {
  pace_step(&loop->streak);
  if (fiber->must_stop || pace_is_spent(&loop->streak)) return wait_interpose(L, loop, fiber, step);
  return step(L, loop, fiber);
}

static inline int wait_perform(lua_State *L, Loop *loop, WaitStep step) {
  Fiber *fiber = loop->current;
  return wait_finish(L, loop, fiber, wait_attempt(L, loop, fiber, step));
}

// Steps that end a wait.
int wait_return_nothing(lua_State *L, Loop *loop, Fiber *fiber);
int wait_return_top(lua_State *L, Loop *loop, Fiber *fiber);
