// Opens evhost.httpd.
#include "native/modules/httpd/httpd.h"

static const char MODULE_KEY[] = "evhost.httpd";

// The module is at index 1, and its upvalues follow.
static void set_functions(lua_State *L, int table, const luaL_Reg *functions) {
  lua_pushvalue(L, table);
  for (int i = 1; i <= UP_COUNT; i++)
    lua_pushvalue(L, 1 + i);
  luaL_setfuncs(L, functions, UP_COUNT);
  lua_pop(L, 1);
}

static void define_type(lua_State *L, const char *name, const luaL_Reg *metamethods) {
  luaL_newmetatable(L, name);
  set_functions(L, -1, metamethods);
  lua_pop(L, 1);
}

// log_failure(error, where) logs what an xpcall has caught, with `trace` as its handler,
// unless it only says that the client has left.
static int l_log_failure(lua_State *L) {
  Loop *loop = loop_of(L);
  lua_settop(L, 2);
  lua_pushvalue(L, 1);
  if (api->boundary_explains_error(L, api->boundary_of(loop->current))) return 0;
  lua_pop(L, 1);
  api->errors_push_traceback(L, loop, &loop->current->traceback);
  lua_concat(L, 2);
  api->errors_log(L);
  return 0;
}

static void push_upvalues(lua_State *L) {
  lua_pushlightuserdata(L, extension_open(L));
  lua_newtable(L);
  lua_pushliteral(L, "request");
  lua_setfield(L, -2, "__name");
  lua_pushliteral(L, "request");
  lua_setfield(L, -2, "__metatable");
  lua_newtable(L);
  request_add_fields(L);
  lua_getglobal(L, "require");
  lua_pushliteral(L, "evhost.json");
  lua_call(L, 1, 1);
  lua_getfield(L, -1, "encode");
  lua_remove(L, -2);
}

__attribute__((visibility("default"))) int luaopen_evhost_httpd(lua_State *L) {
  if (lua_getfield(L, LUA_REGISTRYINDEX, MODULE_KEY) != LUA_TNIL) return 1;
  lua_settop(L, 0);
  lua_newtable(L);
  push_upvalues(L);
  set_functions(L, 1 + UP_REQUEST_METATABLE, REQUEST_METAMETHODS);
  define_type(L, SITE_TYPE, SITE_METAMETHODS);
  define_type(L, EXCHANGE_TYPE, EXCHANGE_METAMETHODS);
  define_type(L, FILE_TYPE, FILE_METAMETHODS);
  const luaL_Reg own[] = {
      {"trace", api->errors_trace}, {"log_failure", l_log_failure}, {NULL, NULL}};
  const luaL_Reg *const lists[] = {own,
                                   SITE_FUNCTIONS,
                                   INPUT_FUNCTIONS,
                                   REQUEST_FUNCTIONS,
                                   REPLY_FUNCTIONS,
                                   REPLY_STREAM_FUNCTIONS,
                                   FILE_FUNCTIONS};
  for (size_t i = 0; i < sizeof lists / sizeof *lists; i++)
    set_functions(L, 1, lists[i]);
  lua_pushvalue(L, 1 + UP_REQUEST_INDEX);
  lua_setfield(L, 1, "request_methods");
  lua_settop(L, 1);
  lua_pushvalue(L, 1);
  lua_setfield(L, LUA_REGISTRYINDEX, MODULE_KEY);
  return 1;
}
