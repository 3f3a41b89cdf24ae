// ev.signal, ev.kill and ev.pid.
#pragma once

#include "native/loop/state.h"

extern const HandleClass SIGNAL_CLASS;
extern const luaL_Reg SIGNAL_FUNCTIONS[];

// Keeps a write to a closed pipe from ending the process, and lets Ctrl-C reach plain Lua's loop.
void signal_set_defaults(Loop *loop);

// Tells one listener of one collected signal. False when none is left.
bool signal_tell_next(Loop *loop);
