#include "native/tasks/inspect.h"

#include <string.h>

#include "native/loop/errors.h"
#include "native/loop/handle.h"
#include "native/tasks/coroutines.h"
#include "native/tasks/task.h"
#include "native/tasks/wait.h"

// Only a fiber that has yielded shows which coroutines lie between its own and its innermost.
static lua_State *next_inward(const Fiber *fiber, lua_State *thread) {
  if (fiber != fiber->loop->current) return coroutines_inside(fiber, thread);
  return thread == fiber->thread ? NULL : fiber->thread;
}

void inspect_push_traceback(lua_State *L, const Fiber *fiber) {
  errors_push_stack(L, fiber->own_thread, 0);
  for (lua_State *thread = fiber->own_thread; (thread = next_inward(fiber, thread));) {
    const char *outer_frames = strchr(lua_tostring(L, -1), '\n');
    errors_push_stack(L, thread, 0);
    lua_pushstring(L, outer_frames ? outer_frames : "");
    lua_concat(L, 2);
    lua_remove(L, -2);
  }
}

bool inspect_main_chunk_waits(const Loop *loop) {
  return loop->run_mode == RUN_NONE && loop->root.is_parked && !loop->has_script_ended;
}

static void push_entry(lua_State *L, const Loop *loop, const Fiber *fiber) {
  lua_createtable(L, 0, 4);
  const char *kind = fiber->origin ? loop->classes[fiber->origin->kind]->name : "deferred call";
  lua_pushstring(L, fiber == &loop->root ? "main chunk" : kind);
  lua_setfield(L, -2, "kind");
  inspect_push_traceback(L, fiber);
  lua_setfield(L, -2, "traceback");
  lua_pushnumber(L, nanos_to_seconds(clock_now() - fiber->waiting_since));
  lua_setfield(L, -2, "waited");
  bool is_body =
      fiber->origin && fiber->origin->kind == KIND_TASK && task_is_call((Task *)fiber->origin);
  lua_pushboolean(L, fiber->is_hidden && !is_body);
  lua_setfield(L, -2, "is_hidden");
}

// waiting_tasks([most]) -> list, how many there are in all
static int l_waiting_tasks(lua_State *L) {
  const Loop *loop = loop_of(L);
  lua_Integer most = luaL_optinteger(L, 1, LUA_MAXINTEGER);
  lua_Integer count = 0;
  lua_newtable(L);
  if (inspect_main_chunk_waits(loop) && ++count <= most) {
    push_entry(L, loop, &loop->root);
    lua_rawseti(L, -2, count);
  }
  for (const Link *at = loop->fibers.next; at != &loop->fibers; at = at->next) {
    const Fiber *fiber = CONTAINER(at, Fiber, sibling);
    if (!fiber_is_waiting(fiber) || ++count > most) continue;
    push_entry(L, loop, fiber);
    lua_rawseti(L, -2, count);
  }
  lua_pushinteger(L, count);
  return 2;
}

const luaL_Reg INSPECT_INTERNALS[] = {{"waiting_tasks", l_waiting_tasks}, {NULL, NULL}};
