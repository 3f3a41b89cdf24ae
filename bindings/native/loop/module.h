// The openers of the modules in evhost.so. Opening one again gives the same table.
#pragma once

#include <lua.h>

#define EXPORTED __attribute__((visibility("default")))

EXPORTED int luaopen_evhost(lua_State *L);
EXPORTED int luaopen_evhost_internal(lua_State *L);
EXPORTED int luaopen_evhost_log(lua_State *L);
