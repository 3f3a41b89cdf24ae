#pragma once

#include <lua.h>
#include <stdbool.h>
#include <string.h>

// In `for value in source.recv, source` each call also gets the value before, which is no mistake.
static inline bool is_called_by_for(lua_State *L) {
  lua_Debug frame;
  return lua_getstack(L, 0, &frame) && lua_getinfo(L, "n", &frame) &&
         strcmp(frame.namewhat, "for iterator") == 0;
}
