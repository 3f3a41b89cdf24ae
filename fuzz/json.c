// JSON text reads and writes back as the same value, or is refused.
#include "lua_target.h"

int luaopen_evhost_json(lua_State *L);

// The module requires evhost.options as it opens.
static int open_json(lua_State *L) {
  require_ok(L, luaL_dostring(L, "package.path = 'bindings/?.lua'"));
  return luaopen_evhost_json(L);
}

int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  static const luaL_Reg MODULES[] = {{"evhost.json", open_json}, {NULL, NULL}};
  return run_lua_target("fuzz/json.lua", MODULES, data, size);
}
