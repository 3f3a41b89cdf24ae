// Runs a target whose checks are Lua. Run from the checkout.
#pragma once

#include <lauxlib.h>
#include <lualib.h>
#include <stdio.h>
#include <stdlib.h>

// Tells libFuzzer which lines of Lua ran.
__attribute__((section("__libfuzzer_extra_counters"))) static unsigned char lines_run[1 << 13];

static void count_line(lua_State *L, lua_Debug *place) {
  (void)L;
  static unsigned previous;
  lines_run[(previous * 251 + (unsigned)place->currentline) % sizeof lines_run]++;
  previous = (unsigned)place->currentline;
}

static void require_ok(lua_State *L, int status) {
  if (status == LUA_OK) return;
  fprintf(stderr, "%s\n", lua_tostring(L, -1));
  abort();
}

// The script returns a function, which gets each input. It can require the C `modules`, if any.
static int run_lua_target(const char *script, const luaL_Reg *modules, const char *data,
                          size_t size) {
  static lua_State *L;
  if (!L) {
    L = luaL_newstate();
    luaL_openlibs(L);
    for (; modules && modules->name; modules++)
      luaL_requiref(L, modules->name, modules->func, 0);
    require_ok(L, luaL_dofile(L, script));
    lua_sethook(L, count_line, LUA_MASKLINE, 0);
  }
  lua_pushvalue(L, -1);
  lua_pushlstring(L, data, size);
  require_ok(L, lua_pcall(L, 1, 0, 0));
  return 0;
}
