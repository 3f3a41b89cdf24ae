// ev.channel and ev.select.
#pragma once

#include "lua/state.h"

extern const HandleClass CHANNEL_CLASS;
extern const luaL_Reg CHANNEL_FUNCTIONS[];
