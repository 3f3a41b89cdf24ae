#include "native/tasks/coroutines.h"

#include <lualib.h>

#include "native/loop/overrun.h"
#include "native/tasks/scope.h"
#include "native/tasks/wait.h"

const char STRAY_YIELD[] = "coroutine.yield was called outside any coroutine of the script's own "
                           "(a task waits with ev.sleep or a channel)";

// A call of resume or of a wrapped function that passes a wait on has only this on its stack.
enum { AT_COROUTINE = 1 };
enum { UP_LOOP = 1, UP_COROUTINE };

typedef enum { BY_RESUME, BY_WRAP } Caller;

// Unlike loop_of, this does not raise once the loop is closed: finalizers may use coroutines.
static inline Loop *loop_even_if_closed(lua_State *L) {
  Loop *loop = atomic_load_explicit(&sole_loop, memory_order_relaxed);
  return loop ? loop : lua_touserdata(L, lua_upvalueindex(UP_LOOP));
}

// The error is on top of the stack.
static int fail(lua_State *L, Caller caller) {
  if (caller == BY_RESUME) {
    lua_pushboolean(L, false);
    lua_insert(L, -2);
    return 2;
  }
  if (lua_type(L, -1) == LUA_TSTRING) {
    luaL_where(L, 1);
    lua_insert(L, -2);
    lua_concat(L, 2);
  }
  return lua_error(L);
}

static int fail_with(lua_State *L, Caller caller, const char *message) {
  lua_pushstring(L, message);
  return fail(L, caller);
}

// As with Lua's own wrap, a coroutine that has died of an error is closed.
static int take_error(lua_State *L, lua_State *coroutine, Caller caller) {
  int status = lua_status(coroutine);
  if (caller == BY_WRAP && status != LUA_OK && status != LUA_YIELD) {
#if LUA_VERSION_RELEASE_NUM >= 50406
    status = lua_closethread(coroutine, L);
#else
    status = lua_resetthread(coroutine);
#endif
  }
  lua_xmove(coroutine, L, 1);
  return status == LUA_ERRMEM && caller == BY_WRAP ? lua_error(L) : fail(L, caller);
}

static inline int take_results(lua_State *L, lua_State *coroutine, Caller caller, int count) {
  if (count >= LUA_MINSTACK - 1 && !lua_checkstack(L, count + 1)) {
    lua_pop(coroutine, count);
    return fail_with(L, caller, "too many results to resume");
  }
  if (caller == BY_RESUME) lua_pushboolean(L, true);
  lua_xmove(coroutine, L, count);
  return count + (caller == BY_RESUME);
}

static int continue_resume(lua_State *L, int status, lua_KContext scope);
static int continue_wrapped(lua_State *L, int status, lua_KContext scope);

static int pass_yield_on(lua_State *L, Fiber *fiber, lua_State *coroutine, Caller caller,
                         const Scope *scope) {
  if (caller == BY_WRAP) lua_pushvalue(L, lua_upvalueindex(UP_COROUTINE));
  if (fiber->thread == coroutine) { // its callers hold it too, but coroutine.close could end that
    lua_pushvalue(L, AT_COROUTINE);
    anchor_set(&fiber->loop->anchors, fiber->coroutine_anchor, L);
  }
  *fiber_of(coroutine) = fiber;
  return lua_yieldk(L, 0, (lua_KContext)scope,
                    caller == BY_WRAP ? continue_wrapped : continue_resume);
}

// `fiber` is NULL if no wait could be passed on from here. `scope` was its innermost at the call.
static inline int run(lua_State *L, Loop *loop, Fiber *fiber, lua_State *coroutine, Caller caller,
                      int argument_count, const Scope *scope) {
  lua_State *outer = loop->coroutine;
  loop->coroutine = coroutine;
  int count = 0;
  int status = lua_resume(coroutine, L, argument_count, &count);
  loop->coroutine = outer;
  if (loop->overrun.hooked == coroutine) overrun_hook(loop, L);
  if (fiber) {
    // Only Lua's own yield gets out of a scope. The loop takes that for a stray one.
    if (status == LUA_YIELD &&
        (fiber_is_waiting(fiber) || fiber->is_abandoned || fiber->scope != scope))
      return pass_yield_on(L, fiber, coroutine, caller, scope);
    fiber->thread = L;
  }
  if (status != LUA_OK && status != LUA_YIELD) return take_error(L, coroutine, caller);
  if (loop->refused_resume == coroutine)
    return fail_with(L, caller, "cannot resume a coroutine that is waiting in another task");
  return take_results(L, coroutine, caller, count);
}

static inline int carry_on(lua_State *L, Caller caller, lua_KContext scope, lua_KFunction self) {
  Loop *loop = loop_even_if_closed(L);
  Fiber *fiber = loop->current;
  lua_settop(L, AT_COROUTINE);
  if (*fiber_of(L) != fiber) { // a script resumed this coroutine: wait on
    loop->refused_resume = L;
    return lua_yieldk(L, 0, scope, self);
  }
  lua_State *coroutine = lua_tothread(L, AT_COROUTINE);
  if (caller == BY_WRAP) lua_settop(L, 0);
  if (fiber->thread == coroutine) {
    lua_pushboolean(L, false);
    anchor_set(&loop->anchors, fiber->coroutine_anchor, L);
  }
  loop->refused_resume = NULL;
  return run(L, loop, fiber, coroutine, caller, 0, (const Scope *)scope); // NOLINT(*-int-to-ptr)
}

static int continue_resume(lua_State *L, int status, lua_KContext scope) {
  (void)status;
  return carry_on(L, BY_RESUME, scope, continue_resume);
}

static int continue_wrapped(lua_State *L, int status, lua_KContext scope) {
  (void)status;
  return carry_on(L, BY_WRAP, scope, continue_wrapped);
}

static inline int begin(lua_State *L, lua_State *coroutine, Caller caller, int argument_count) {
  Loop *loop = loop_even_if_closed(L);
  // The main chunk waits by running the loop, wherever it is.
  Fiber *fiber = loop->current;
  if (fiber == &loop->root || L != fiber->thread || !lua_isyieldable(L)) fiber = NULL;
  if (fiber && !fiber->coroutine_anchor) {
    lua_pushboolean(L, false);
    fiber->coroutine_anchor = anchor_add(&loop->anchors, L);
  }
  if (argument_count > 0) {
    if (!lua_checkstack(coroutine, argument_count))
      return fail_with(L, caller, "too many arguments to resume");
    lua_xmove(L, coroutine, argument_count);
  }
  if (fiber) fiber->thread = coroutine;
  loop->refused_resume = NULL;
  return run(L, loop, fiber, coroutine, caller, argument_count, loop->current->scope);
}

static int l_resume(lua_State *L) {
  lua_State *coroutine = lua_tothread(L, AT_COROUTINE);
  luaL_argexpected(L, coroutine, AT_COROUTINE, "coroutine");
  return begin(L, coroutine, BY_RESUME, lua_gettop(L) - 1);
}

static int l_wrapped(lua_State *L) {
  return begin(L, lua_tothread(L, lua_upvalueindex(UP_COROUTINE)), BY_WRAP, lua_gettop(L));
}

static int l_wrap(lua_State *L) {
  luaL_checktype(L, 1, LUA_TFUNCTION);
  lua_pushvalue(L, lua_upvalueindex(UP_LOOP));
  lua_State *coroutine = lua_newthread(L);
  lua_pushvalue(L, 1);
  lua_xmove(L, coroutine, 1);
  lua_pushcclosure(L, l_wrapped, UP_COROUTINE);
  return 1;
}

// A yield that would reach the loop, or leave a scope open, is an ordinary error at its own line.
static int l_yield(lua_State *L) {
  const Fiber *fiber = loop_even_if_closed(L)->current;
  if (L == fiber->own_thread && lua_isyieldable(L)) return luaL_error(L, "%s", STRAY_YIELD);
  if (fiber->scope && fiber->scope->thread == L)
    return luaL_error(L, "attempt to yield out of ev.timeout, ev.shield or ev.group");
  return lua_yield(L, lua_gettop(L));
}

lua_State *coroutines_inside(const Fiber *fiber, lua_State *thread) {
  if (thread == fiber->thread) return NULL;
  lua_State *inner = lua_status(thread) == LUA_YIELD ? lua_tothread(thread, AT_COROUTINE) : NULL;
  return inner ? inner : fiber->thread; // a script has closed this one
}

// What a debugger or a coverage tool has put there in Lua is left alone.
void coroutines_install(lua_State *L, Loop *loop) {
  static const luaL_Reg FUNCTIONS[] = {
      {"resume", l_resume}, {"wrap", l_wrap}, {"yield", l_yield}, {NULL, NULL}};
  int top = lua_gettop(L);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  bool has_library = lua_getfield(L, -1, LUA_COLIBNAME) == LUA_TTABLE;
  for (const luaL_Reg *function = FUNCTIONS; has_library && function->name; function++) {
    lua_getfield(L, top + 2, function->name);
    if (!lua_iscfunction(L, -1)) continue;
    loop_push_function(L, loop, function->func);
    lua_setfield(L, top + 2, function->name);
  }
  lua_settop(L, top);
}
