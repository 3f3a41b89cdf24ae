// A server accepts connections, and gives each a task. Cancelling it leaves those tasks running.
#pragma once

#include "native/loop/state.h"

extern const HandleClass SERVER_CLASS;
extern const luaL_Reg SERVER_INTERNALS[];
