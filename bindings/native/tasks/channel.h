// ev.channel and ev.select.
#pragma once

#include "native/loop/state.h"

extern const HandleClass CHANNEL_CLASS;
extern const luaL_Reg CHANNEL_FUNCTIONS[];
