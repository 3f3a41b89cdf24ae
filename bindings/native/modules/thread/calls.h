// Calls as bytes, so that they can pass between Lua states. Packed calls can be concatenated.
#pragma once
#include <lua.h>

// pack(name, ...) -> bytes
int calls_pack(lua_State *L);

// dispatch(bytes, handlers, first): handlers[name](first, ...) for each call, in order.
int calls_dispatch(lua_State *L);
