// The Lua state, with the allocator and the collector's mode that suit an event loop.
#pragma once

#include <lua.h>

lua_State *memory_new_state(void);
