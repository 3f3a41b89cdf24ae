// A multipart form gives fields, or a refusal with a 400.
#include "lua_target.h"

int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  return run_lua_target("fuzz/multipart.lua", NULL, data, size);
}
