// evhost.duration: reads durations, and waits them out, in a thread that has no loop.
#include <lauxlib.h>
#include <poll.h>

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

static int block(lua_State *L) {
  lua_Number seconds = luaL_checknumber(L, 1);
  luaL_argcheck(L, seconds >= 0 && seconds <= 3600, 1, "out of range");
  (void)poll(NULL, 0, (int)(seconds * 1000));
  return 0;
}

static const luaL_Reg functions[] = {{"parse", parse}, {"sleep", block}, {NULL, NULL}};

__attribute__((visibility("default"))) int luaopen_evhost_duration(lua_State *L) {
  luaL_newlib(L, functions);
  return 1;
}
