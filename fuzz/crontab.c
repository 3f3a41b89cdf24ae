// The crontab parser never raises, and what it accepts is fit to be a job.
#include "lua_target.h"

int luaopen_evhost_schedule(lua_State *L);

int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  static const luaL_Reg MODULES[] = {{"evhost.schedule", luaopen_evhost_schedule}, {NULL, NULL}};
  return run_lua_target("fuzz/crontab.lua", MODULES, data, size);
}
