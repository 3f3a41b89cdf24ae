#include "native/loop/stats.h"

#include "native/loop/arguments.h"
#include "native/loop/handle.h"

static int l_stats(lua_State *L) {
  static const struct {
    const char *name;
    Kind kind;
  } COUNTS[] = {{"timers", KIND_TIMER}, {"watchers", KIND_WATCHER}, {"signals", KIND_SIGNAL},
                {"tasks", KIND_TASK},   {"servers", KIND_SERVER},   {"processes", KIND_PROCESS}};
  const Loop *loop = loop_of(L);
  check_no_more(L, 0);
  lua_createtable(L, 0, 8);
  for (size_t i = 0; i < sizeof COUNTS / sizeof *COUNTS; i++) {
    lua_pushinteger(L, (lua_Integer)loop->active_counts[COUNTS[i].kind]);
    lua_setfield(L, -2, COUNTS[i].name);
  }
  lua_pushnumber(L, nanos_to_seconds(loop->lag));
  lua_setfield(L, -2, "lag");
  lua_pushnumber(L, nanos_to_seconds(loop->worst_lag));
  lua_setfield(L, -2, "max_lag");
  return 1;
}

static int l_handles(lua_State *L) {
  Loop *loop = loop_of(L);
  check_no_more(L, 0);
  lua_newtable(L);
  lua_Integer count = 0;
  Anchor at = 0;
  for (Handle *handle; (handle = handle_next(loop, &at));) {
    if (handle->flags & HANDLE_HIDDEN) continue;
    anchor_push(&loop->anchors, at, L);
    lua_rawseti(L, -2, ++count);
  }
  return 1;
}

const luaL_Reg STATS_FUNCTIONS[] = {{"stats", l_stats}, {"handles", l_handles}, {NULL, NULL}};
