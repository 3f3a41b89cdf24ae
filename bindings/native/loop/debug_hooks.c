#include "native/loop/debug_hooks.h"

#include <lualib.h>

typedef struct {
  lua_Hook function;
  int mask, count;
} Hook;

// Pops a thread. SLOT_DEBUG_HOOKS holds a weak table of their Hooks.
static void remember(lua_State *L, const Loop *loop) {
  lua_State *thread = lua_tothread(L, -1);
  Hook hook = {lua_gethook(thread), lua_gethookmask(thread), lua_gethookcount(thread)};
  slot_push(loop, SLOT_DEBUG_HOOKS, L);
  lua_insert(L, -2);
  *(Hook *)lua_newuserdatauv(L, sizeof hook, 0) = hook;
  if (thread == loop->overrun.hooked) { // ours may have come in between
    lua_pop(L, 3);
    return;
  }
  lua_rawset(L, -3);
  lua_pop(L, 1);
}

// Lua's own function runs in this frame, so that its errors name it and its caller.
static int l_sethook(lua_State *L) {
  Loop *loop = lua_touserdata(L, lua_upvalueindex(1));
  lua_State *thread = lua_isthread(L, 1) ? lua_tothread(L, 1) : L;
  if (thread == loop->overrun.hooked) loop->overrun.hooked = NULL;
  lua_tocfunction(L, lua_upvalueindex(2))(L);
  if (thread == L)
    lua_pushthread(L);
  else
    lua_pushvalue(L, 1);
  remember(L, loop);
  return 0;
}

void debug_hooks_install(lua_State *L, Loop *loop) {
  int top = lua_gettop(L);
  lua_newtable(L);
  lua_createtable(L, 0, 1);
  lua_pushliteral(L, "k");
  lua_setfield(L, -2, "__mode");
  lua_setmetatable(L, -2);
  slot_set(loop, SLOT_DEBUG_HOOKS, L);
  lua_pushthread(L);
  remember(L, loop);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  if (lua_getfield(L, -1, LUA_DBLIBNAME) == LUA_TTABLE) {
    lua_pushlightuserdata(L, loop);
    lua_getfield(L, -2, "sethook");
    if (lua_iscfunction(L, -1) && !lua_getupvalue(L, -1, 1)) {
      lua_pushcclosure(L, l_sethook, 2);
      lua_setfield(L, -2, "sethook");
    }
  }
  lua_settop(L, top);
}

void debug_hooks_restore(lua_State *L, const Loop *loop) {
  slot_push(loop, SLOT_DEBUG_HOOKS, L);
  lua_pushthread(L);
  Hook hook = lua_rawget(L, -2) == LUA_TUSERDATA ? *(Hook *)lua_touserdata(L, -1) : (Hook){0};
  lua_pop(L, 2);
  lua_sethook(L, hook.function, hook.mask, hook.count);
}
