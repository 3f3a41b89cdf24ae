// The module evhost.log.
#pragma once

#include <lauxlib.h>

int log_open(lua_State *L);

extern const luaL_Reg LOG_FUNCTIONS[], LOG_INTERNALS[];
