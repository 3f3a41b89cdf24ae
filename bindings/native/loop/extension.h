// What a separately loaded module needs to wait as wait.h says. The loop's symbols are hidden, so
// it gets them in a table. Its functions must have the Loop as their first upvalue.
#pragma once

#include "native/tasks/wait.h"

typedef struct {
  bool (*wait_park)(lua_State *L, Fiber *fiber, WaitKind kind, WaitStep next);
  void (*wait_wake)(Loop *loop, Fiber *fiber);
  int (*wait_suspend)(lua_State *L, Loop *loop, Fiber *fiber);
  bool (*buffer_append)(Buffer *buffer, const void *bytes, size_t count);
  void (*buffer_free)(Buffer *buffer);
  void (*socket_raise_fd_limit)(void);
} Extension;

// extension() -> the Loop and the Extension, as light userdata
extern const luaL_Reg EXTENSION_INTERNALS[];
