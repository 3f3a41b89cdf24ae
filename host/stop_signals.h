// What SIGINT and SIGTERM do under the host, and the watchdog that bounds a shutdown.
#pragma once

#include "native/loop/state.h"

void stop_signals_install(lua_State *L, Loop *loop);

// Begins the shutdown for a signal that came after the loop last looked.
void stop_signals_heed(Loop *loop);
