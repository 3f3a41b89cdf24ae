// JSON text reads and writes back as the same value, or is refused. Run from the checkout.
#include <lauxlib.h>
#include <lualib.h>
#include <stdio.h>
#include <stdlib.h>

int luaopen_evhost_json(lua_State *L);

static const char START[] = "package.path = 'bindings/?.lua'\n"
                            "return loadfile('fuzz/json.lua')((...)())";

int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  static lua_State *L;
  int status = LUA_OK;
  if (!L) {
    L = luaL_newstate();
    luaL_openlibs(L);
    luaL_loadstring(L, START);
    lua_pushcfunction(L, luaopen_evhost_json);
    status = lua_pcall(L, 1, 1, 0);
  }
  if (status == LUA_OK) {
    lua_pushvalue(L, -1);
    lua_pushlstring(L, data, size);
    status = lua_pcall(L, 1, 0, 0);
  }
  if (status == LUA_OK) return 0;
  fprintf(stderr, "%s\n", lua_tostring(L, -1));
  abort();
}
