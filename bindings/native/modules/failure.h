// For modules that work without the loop.
#pragma once

#include <lua.h>

#include "core/loop/error_text.h"

// Pushes nil, the reason and the name of the errno.
static inline int push_errno_failure(lua_State *L, int error) {
  ErrorText text = error_text(error);
  lua_pushnil(L);
  lua_pushstring(L, text.reason);
  lua_pushstring(L, text.code);
  return 3;
}
