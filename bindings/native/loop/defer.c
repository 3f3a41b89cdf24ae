#include "native/loop/defer.h"

#include <stdlib.h>

#include "native/loop/arguments.h"
#include "native/tasks/boundary.h"
#include "native/tasks/fiber.h"
#include "native/tasks/group.h"

// With more values than this, the first anchor holds a table of them all.
enum { INLINE_VALUES = 3, MOST_SPARE_CALLS = 1024 };

typedef struct {
  Runnable runnable;
  Group *owner;
  Anchor values[INLINE_VALUES];
  int value_count;
} Call;

static void push_values(Loop *loop, Call *call, lua_State *L) {
  if (call->value_count <= INLINE_VALUES) {
    for (int i = 0; i < call->value_count; i++)
      anchor_push(&loop->anchors, call->values[i], L);
    return;
  }
  anchor_push(&loop->anchors, call->values[0], L);
  int table = lua_gettop(L);
  for (int i = 1; i <= call->value_count; i++)
    lua_rawgeti(L, table, i);
  lua_remove(L, table);
}

static void recycle(Loop *loop, Call *call) {
  for (int i = 0; i < INLINE_VALUES && call->values[i]; i++)
    anchor_drop(&loop->anchors, &call->values[i]);
  loop->references--;
  if (call->owner) {
    call->owner->deferred_calls--;
    group_release(loop, call->owner);
  }
  if (loop->spare_call_count >= MOST_SPARE_CALLS) {
    free(call);
    return;
  }
  list_append(&loop->spare_calls, &call->runnable.link);
  loop->spare_call_count++;
}

static void run_call(Loop *loop, Runnable *runnable) {
  Call *call = CONTAINER(runnable, Call, runnable);
  if (call->owner && group_is_cancelled(call->owner)) {
    recycle(loop, call);
    return;
  }
  if (call->value_count > INLINE_VALUES &&
      !lua_checkstack(loop->spare_fibers->thread, call->value_count + LUA_MINSTACK)) {
    recycle(loop, call);
    raise_out_of_memory(loop->dispatcher);
  }
  Fiber *fiber = fiber_take(loop, NULL, call->owner);
  push_values(loop, call, fiber->thread);
  recycle(loop, call);
  fiber_start(loop, fiber);
}

static void pack(lua_State *L, int value_count) {
  lua_createtable(L, value_count, 0);
  lua_insert(L, -value_count - 1);
  for (int i = value_count; i > 0; i--)
    lua_rawseti(L, -i - 1, i);
}

static Call *take_call(lua_State *L, Loop *loop) {
  if (loop->spare_call_count == 0) {
    Call *call = malloc(sizeof *call);
    if (!call) raise_out_of_memory(L);
    return call;
  }
  Call *call = CONTAINER(loop->spare_calls.prev, Call, runnable.link);
  list_remove(&call->runnable.link);
  loop->spare_call_count--;
  return call;
}

void defer_call(lua_State *L, Loop *loop, int value_count, Link *queue) {
  Anchor values[INLINE_VALUES] = {0};
  if (value_count > INLINE_VALUES) pack(L, value_count);
  for (int i = value_count > INLINE_VALUES ? 1 : value_count; i-- > 0;)
    values[i] = anchor_add(&loop->anchors, L);
  Call *call = take_call(L, loop);
  call->runnable.run = run_call;
  call->owner = loop->current->owner;
  call->value_count = value_count;
  for (int i = 0; i < INLINE_VALUES; i++)
    call->values[i] = ((volatile Anchor *)values)[i]; // one wide load would stall on the stores
  if (call->owner) {
    call->owner->deferred_calls++;
    group_hold(call->owner);
  }
  loop->references++;
  list_append(queue, &call->runnable.link);
}

void defers_free(Loop *loop) {
  list_append_all(&loop->spare_calls, &loop->batch);
  list_append_all(&loop->spare_calls, &loop->ready);
  for (Link *at = loop->spare_calls.next, *next; at != &loop->spare_calls; at = next) {
    next = at->next;
    Runnable *runnable = CONTAINER(at, Runnable, link);
    if (runnable->run == run_call) free(CONTAINER(runnable, Call, runnable));
  }
}

static int l_defer(lua_State *L) {
  Loop *loop = loop_of(L);
  check_callback(L, 1);
  boundary_pass_on(L, loop, 1);
  // Or a chain of them would outlast the shutdown.
  if (loop->exit_phase < EXIT_CANCELLING) defer_call(L, loop, lua_gettop(L), &loop->ready);
  return 0;
}

const luaL_Reg DEFER_FUNCTIONS[] = {{"defer", l_defer}, {NULL, NULL}};
