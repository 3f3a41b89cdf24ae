// resume ROUND_TRIPS: C resumes two coroutines in turn, and hands a number from each to the other.
// No channel between two tasks can cost less.
#include <err.h>
#include <lauxlib.h>
#include <stdio.h>
#include <stdlib.h>

static int pass(lua_State *L) {
  return lua_yield(L, 1);
}

// Resumes the coroutine with a number, and returns the one that it yields.
static lua_Integer exchange(lua_State *thread, lua_Integer value) {
  int count = 0;
  lua_pushinteger(thread, value);
  if (lua_resume(thread, NULL, 1, &count) != LUA_YIELD) errx(1, "%s", lua_tostring(thread, -1));
  value = lua_tointeger(thread, -1);
  lua_pop(thread, count);
  return value;
}

static lua_State *new_coroutine(lua_State *L, const char *code) {
  lua_State *thread = lua_newthread(L);
  if (luaL_loadstring(thread, code) != LUA_OK) errx(1, "%s", lua_tostring(thread, -1));
  return thread;
}

int main(int argc, char **argv) {
  if (argc != 2) errx(2, "usage: resume ROUND_TRIPS");
  lua_State *L = luaL_newstate();
  if (!L) errx(1, "not enough memory");
  lua_register(L, "pass", pass);
  lua_State *ping = new_coroutine(L, "local pass, n = pass, ... while true do n = pass(n) end");
  lua_State *pong = new_coroutine(L, "local pass, n = pass, ... while true do n = pass(n + 1) end");
  lua_Integer done = 0;
  for (long left = strtol(argv[1], NULL, 10); left > 0; left--)
    done = exchange(pong, exchange(ping, done));
  printf("done=" LUA_INTEGER_FMT "\n", done);
  lua_close(L);
  return 0;
}
