#include "native/loop/extension.h"

static int l_extension(lua_State *L) {
#define NAME(name) name,
  static Extension extension = {EXTENSION_FUNCTIONS(NAME)};
#undef NAME
  lua_pushlightuserdata(L, loop_of(L));
  lua_pushlightuserdata(L, &extension);
  return 2;
}

const luaL_Reg EXTENSION_INTERNALS[] = {{"extension", l_extension}, {NULL, NULL}};
