// Where a value sits in what is being encoded, for messages and to find cycles.
#pragma once

#include <lua.h>

typedef struct Place {
  const struct Place *parent;
  const char *key; // NULL in an array
  lua_Integer index;
  int depth;
  const void *table;    // set once the value turns out to be one
  const void *landmark; // the table above it whose depth is the last power of two
} Place;

// Raises "json.encode: PATH REASON", with the reason as for printf. If the path has gone round a
// cycle, that is reported instead. It reads no text after Lua has had a chance to collect it.
_Noreturn void place_refuse(lua_State *L, const Place *place, const char *reason, ...)
    __attribute__((format(printf, 3, 4)));
