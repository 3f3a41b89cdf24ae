// The loop's state, and the few types that every part of it shares.
#pragma once

#include <lauxlib.h>
#include <lua.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <uv.h>

#include "core/io/fd_table.h"
#include "core/loop/alarm.h"
#include "core/loop/clock.h"
#include "core/loop/list.h"
#include "core/loop/pace.h"
#include "core/loop/timer_queue.h"
#include "core/loop/waker.h"
#include "native/loop/anchors.h"

typedef struct Loop Loop;
typedef struct Fiber Fiber;
typedef struct Scope Scope;
typedef struct Task Task;
typedef struct Group Group;
typedef struct HandleClass HandleClass;

typedef enum {
  KIND_TIMER,
  KIND_WATCHER,
  KIND_SIGNAL,
  KIND_TASK,
  KIND_GROUP,
  KIND_CHANNEL,
  KIND_SEMAPHORE,
  KIND_GUARD,
  KIND_STREAM,
  KIND_SERVER,
  KIND_PROCESS,
  KIND_PATH_WATCHER,
  KIND_COUNT
} Kind;

// The start of every userdata that scripts see. See handle.h.
typedef struct {
  Anchor anchor; // set while it is active
  Anchor owner;  // the group that it ends with
  uint8_t kind;
  uint8_t flags;
  uint16_t value_count; // its function and arguments, which are its user values
  uint32_t runs;
} Handle;

// An entry of the run queue.
typedef struct Runnable {
  Link link;
  void (*run)(Loop *loop, struct Runnable *runnable);
} Runnable;

// A place in the timer queue for C code.
typedef struct Deadline {
  TimerNode node;
  void (*expire)(Loop *loop, struct Deadline *deadline);
} Deadline;

// A fiber's place in the line for a channel, a task, a stream or the like.
typedef struct {
  Link link;
  Fiber *fiber;
} Waiter;

// One step of an operation that may wait. See wait.h.
typedef int (*WaitStep)(lua_State *L, Loop *loop, Fiber *fiber);

// What runs a task or a callback: a coroutine, and how it is waiting. See fiber.h.
struct Fiber {
  lua_State *thread; // the one that it is in now: its own, or a coroutine of the script's
  lua_State *own_thread;
  Loop *loop;
  Runnable runnable;
  Waiter waiter;
  Deadline timer;
  WaitStep step;
  void (*release)(Loop *loop, Fiber *fiber);
  union {
    void *subject;        // what it waits for
    const void *rethrown; // the error that `traceback` belongs to
    WaitStep postponed;   // what it will do once others have run
  };
  lua_Integer count; // a number that the wait keeps between steps
  Scope *scope;      // the innermost
  Handle *origin;    // the task that it runs, or the handle whose callback it runs
  Group *owner;
  Link sibling;                        // in loop->fibers
  Link member;                         // in its owner's callbacks
  Link processes;                      // the running ones that it has started, oldest first
  Anchor thread_anchor, origin_anchor; // held for as long as the fiber exists
  Anchor coroutine_anchor;             // the same, once it has resumed a coroutine
  Anchor traceback;
  Anchor boundary;     // see boundary.h
  Nanos waiting_since; // when the turn began in which it last ran
  uint8_t swallowed;   // cancellations raised so far
  bool is_parked : 1, awaits_event : 1, has_yielded : 1, is_cancelled : 1, must_stop : 1,
      is_unref : 1, is_hidden : 1, has_failed : 1, is_rethrowing : 1, is_abandoned : 1,
      was_stopped : 1, has_delivery : 1, is_connection : 1;
};

// Fixed places on the vault's stack.
enum {
  SLOT_CANCELLED = 1, // the error that cancellation raises
  SLOT_DISPATCHER,
  SLOT_ERROR_HANDLER,
  SLOT_FAILURE,
  SLOT_HOOKS,
  SLOT_DEBUG_HOOKS,
  SLOT_METATABLES,
  SLOT_COUNT = SLOT_METATABLES + KIND_COUNT - 1
};

enum { KNOWN_HANDLES = 64 };

// The run queue has had its millisecond, and waits for a poll and then for that turn to end.
typedef enum { BACKLOG_NONE, BACKLOG_LAST_BATCH, BACKLOG_AWAITS_POLL, BACKLOG_POLLED } Backlog;
typedef enum { RUN_NONE, RUN_DEFAULT, RUN_ONCE, RUN_NOWAIT } RunMode;
typedef enum { EXIT_NONE, EXIT_HOOKS, EXIT_CANCELLING, EXIT_DONE } ExitPhase;

struct Loop {
  // The running fiber: `root` while the loop is not running, `between` while it runs C.
  Fiber *volatile current;
  lua_State *volatile coroutine; // the script's that is running, if there is one
  lua_State *refused_resume;     // one that a script has just resumed in the middle of a wait
  Anchors anchors;
  lua_State *dispatcher; // the stack on which the loop itself works
  bool is_closed, is_hosted, must_leave, has_failure;

  Link ready;  // the run queue
  Link batch;  // the part of it that was ready together, and so runs before anything else
  Pace chain;  // how long the run queue has kept refilling itself
  Pace streak; // how long the running fiber has gone without needing to wait
  Backlog backlog;
  unsigned fd_event_count;
  Link corked;                      // streams with output to send when the running fiber stops
  Buffer spare_input, spare_output; // for streams
  Link spare_calls;
  Fiber *spare_fibers;
  int spare_fiber_count, spare_call_count;
  Scope *spare_scopes;
  Link fibers;

  TimerQueue *timers;
  uint64_t next_order;
  Nanos timers_due; // this turn fires those due by then
  Nanos turn_began, last_poll;
  Nanos lag, worst_lag;
  bool is_virtual;
  Nanos virtual_now;
  Nanos wall_set_at;  // when, in virtual time, the virtual wall clock was last set,
  double wall_set_to; // and to what
  Pace virtual_pace;
  int clock_holds;
  Nanos reply_awaited_until; // in real time
  Nanos waited_for_reply;    // real time, since virtual time last moved
  TimerQueue *real_timers;
  lua_Integer real_hook_count;
  Group *test; // what runs on the virtual clock

  size_t references;    // what keeps the loop running
  size_t event_sources; // what could wake a task
  size_t fiber_count;
  size_t departures;         // what must finish before the process may end
  size_t requests_in_flight; // see server_begin_work
  size_t active_counts[KIND_COUNT];
  const HandleClass *classes[KIND_COUNT];
  const void *metatables[KIND_COUNT];
  Handle *known[KNOWN_HANDLES]; // see handle_test

  RunMode run_mode;
  bool has_polled, has_dispatched, is_stop_pending, is_run_disabled;
  ExitPhase exit_phase;
  int exit_code;
  Nanos grace, exit_began;
  bool was_told_to_stop; // by a signal, so that connections are owed the grace
  void *last_memory;     // freed for the shutdown, in case it is memory that has run out
  Anchor running_hook;
  bool has_script_ended;
  void (*on_shutdown)(Loop *loop); // the host's

  Fiber root, between;
  lua_State *main_thread;
  FdTable fds;
  Link signal_listeners[NSIG];
  Link signal_backlog; // listeners still to be told of the signal in hand
  bool has_signals, has_signals_to_tell;
  void (*on_unheard_signal)(Loop *loop, int number);
  uv_async_t signal_wake;
  Waker waker;

  struct {
    Alarm alarm;
    Nanos warn_at, stop_at;
    Nanos last_turn;
    bool is_mostly_idle;
    lua_State *volatile closing;
    lua_State *volatile hooked; // has our hook, and has not met it yet
  } overrun;

  uv_loop_t uv;
};

// The open loop of a process that has only ever had one, or NULL. It saves each call a look at its
// upvalue. A separately loaded module has a copy of its own, which stays NULL.
__attribute__((weak)) Loop *_Atomic sole_loop;

// For a function registered with `loop_set_functions`.
static inline Loop *loop_of(lua_State *L) {
  Loop *loop = atomic_load_explicit(&sole_loop, memory_order_relaxed);
  if (loop) return loop;
  loop = lua_touserdata(L, lua_upvalueindex(1));
  if (loop->is_closed) luaL_error(L, "the event loop is closed");
  return loop;
}

// The loop of this Lua state, for C that has no upvalue. The module must have been opened.
Loop *loop_find(lua_State *L);

// Creates the loop, or finds the one that there is. It ends with the Lua state.
Loop *loop_open(lua_State *L);

// Sets the functions in the table on top of the stack.
void loop_set_functions(lua_State *L, Loop *loop, const luaL_Reg *functions);

void loop_push_function(lua_State *L, Loop *loop, lua_CFunction function);

static inline void slot_push(const Loop *loop, int slot, lua_State *L) {
  lua_pushvalue(loop->anchors.vault, slot);
  lua_xmove(loop->anchors.vault, L, 1);
}

// Pops the value.
static inline void slot_set(const Loop *loop, int slot, lua_State *L) {
  lua_xmove(L, loop->anchors.vault, 1);
  lua_replace(loop->anchors.vault, slot);
}

static inline Nanos loop_now(const Loop *loop) {
  return loop->is_virtual ? loop->virtual_now : clock_now();
}

static inline void loop_enqueue(Loop *loop, Runnable *runnable) {
  list_append(&loop->ready, &runnable->link);
}

// The low bit of a node's order tells a Deadline from a script's timer, which saves it a pointer.
enum { ORDER_IS_DEADLINE = 1 };

static inline uint64_t loop_next_order(Loop *loop) {
  return loop->next_order += 2;
}

static inline void deadline_start(Loop *loop, Deadline *deadline, Nanos delay,
                                  void (*expire)(Loop *, Deadline *)) {
  timer_disarm(&deadline->node);
  deadline->expire = expire;
  deadline->node.order = loop_next_order(loop) | ORDER_IS_DEADLINE;
  timer_queue_arm(loop->timers, &deadline->node, nanos_add(loop_now(loop), delay));
}

static inline void deadline_stop(Deadline *deadline) {
  timer_disarm(&deadline->node);
}

_Noreturn void raise_out_of_memory(lua_State *L);
