// ev.channel and ev.select.
#pragma once

#include "native/loop/state.h"

// Receives from the channel at index 1. If it parks, the value is delivered to the stack.
int channel_recv_step(lua_State *L, Loop *loop, Fiber *fiber);

extern const HandleClass CHANNEL_CLASS;
extern const luaL_Reg CHANNEL_FUNCTIONS[];
