#include "memory.h"

#include <lauxlib.h>

lua_State *memory_new_state(void) {
  return luaL_newstate();
}
