// ev.semaphore.
#pragma once

#include "native/loop/state.h"

extern const HandleClass SEMAPHORE_CLASS, GUARD_CLASS;
extern const luaL_Reg SEMAPHORE_FUNCTIONS[];
