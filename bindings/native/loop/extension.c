#include "native/loop/extension.h"

#include "core/net/socket.h"

static int l_extension(lua_State *L) {
  static Extension extension = {wait_park,     wait_wake,   wait_suspend,
                                buffer_append, buffer_free, socket_raise_fd_limit};
  lua_pushlightuserdata(L, loop_of(L));
  lua_pushlightuserdata(L, &extension);
  return 2;
}

const luaL_Reg EXTENSION_INTERNALS[] = {{"extension", l_extension}, {NULL, NULL}};
