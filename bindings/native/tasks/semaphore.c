#include "native/tasks/semaphore.h"

#include "native/loop/arguments.h"
#include "native/loop/handle.h"
#include "native/tasks/wait.h"

typedef struct {
  Handle handle;
  Link waiters;
  lua_Integer free_permits;
} Semaphore;

// Its user value is its semaphore.
typedef struct {
  Handle handle;
  bool holds_permit;
} Guard;

enum { AT_SEMAPHORE = 1, AT_GUARD };

static int granted(lua_State *L, Loop *loop, Fiber *fiber) {
  (void)loop, (void)fiber;
  ((Guard *)lua_touserdata(L, AT_GUARD))->holds_permit = true;
  return 1;
}

static int acquire_step(lua_State *L, Loop *loop, Fiber *fiber) {
  Semaphore *semaphore = lua_touserdata(L, AT_SEMAPHORE);
  if (semaphore->free_permits == 0)
    return wait_in_line(L, fiber, WAIT_FOR_TASK, &semaphore->waiters, granted);
  semaphore->free_permits--;
  return granted(L, loop, fiber);
}

static int l_acquire(lua_State *L) {
  Loop *loop = loop_of(L);
  handle_check(L, loop, AT_SEMAPHORE, KIND_SEMAPHORE);
  check_no_more(L, AT_SEMAPHORE);
  handle_new(L, loop, KIND_GUARD, sizeof(Guard), 1);
  lua_pushvalue(L, AT_SEMAPHORE);
  lua_setiuservalue(L, AT_GUARD, 1);
  return wait_perform(L, loop, acquire_step);
}

// The permit goes straight to the first in line, so nobody can cut in.
static int l_release(lua_State *L) {
  Loop *loop = loop_of(L);
  Guard *guard = handle_check(L, loop, 1, KIND_GUARD);
  if (!guard->holds_permit) return 0;
  guard->holds_permit = false;
  lua_getiuservalue(L, 1, 1);
  Semaphore *semaphore = lua_touserdata(L, -1);
  if (list_is_empty(&semaphore->waiters))
    semaphore->free_permits++;
  else
    wait_wake(loop, wait_first(&semaphore->waiters));
  return 0;
}

static int l_release_method(lua_State *L) {
  check_no_more(L, 1);
  return l_release(L);
}

static int l_gc(lua_State *L) {
  wait_forget_all(&((Semaphore *)lua_touserdata(L, AT_SEMAPHORE))->waiters);
  return 0;
}

static int l_semaphore(lua_State *L) {
  Loop *loop = loop_of(L);
  lua_Integer permits = luaL_checkinteger(L, 1);
  luaL_argcheck(L, permits > 0, 1, "the number of permits must be above 0");
  check_no_more(L, 1);
  Semaphore *semaphore = (Semaphore *)handle_new(L, loop, KIND_SEMAPHORE, sizeof(Semaphore), 0);
  list_init(&semaphore->waiters);
  semaphore->free_permits = permits;
  return 1;
}

static const char *describe_semaphore(lua_State *L, Loop *loop, Handle *handle) {
  (void)loop;
  return lua_pushfstring(L, "%I free", ((Semaphore *)handle)->free_permits);
}

static const char *describe_guard(lua_State *L, Loop *loop, Handle *handle) {
  (void)L, (void)loop;
  return ((Guard *)handle)->holds_permit ? "held" : "released";
}

static const luaL_Reg SEMAPHORE_METHODS[] = {{"acquire", l_acquire}, {"__gc", l_gc}, {NULL, NULL}};
static const luaL_Reg GUARD_METHODS[] = {
    {"release", l_release_method}, {"__close", l_release}, {NULL, NULL}};

const HandleClass SEMAPHORE_CLASS = {.kind = KIND_SEMAPHORE,
                                     .name = "semaphore",
                                     .methods = SEMAPHORE_METHODS,
                                     .describe = describe_semaphore};
const HandleClass GUARD_CLASS = {
    .kind = KIND_GUARD, .name = "guard", .methods = GUARD_METHODS, .describe = describe_guard};

const luaL_Reg SEMAPHORE_FUNCTIONS[] = {{"semaphore", l_semaphore}, {NULL, NULL}};
