// The module evhost.log.
#pragma once

#include <lua.h>

int log_open(lua_State *L);
