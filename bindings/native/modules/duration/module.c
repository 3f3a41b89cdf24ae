// evhost.duration: reads durations in a thread, where the loop's module cannot be loaded.
#include <lauxlib.h>

#include "core/loop/duration.h"

static int parse(lua_State *L) {
  size_t length = 0;
  const char *text = luaL_checklstring(L, 1, &length);
  double seconds = 0;
  if (duration_parse(text, length, &seconds))
    lua_pushnumber(L, seconds);
  else
    luaL_pushfail(L);
  return 1;
}

static const luaL_Reg functions[] = {{"parse", parse}, {NULL, NULL}};

__attribute__((visibility("default"))) int luaopen_evhost_duration(lua_State *L) {
  luaL_newlib(L, functions);
  return 1;
}
