// ev.after and ev.every.
#pragma once

#include "native/loop/state.h"

// True for a timer of ev.every.
bool timer_repeats(const Handle *timer);

extern const HandleClass TIMER_CLASS;
extern const luaL_Reg TIMER_FUNCTIONS[];

// Runs the callback of a timer that the queue has given up.
void timer_fire(Loop *loop, TimerNode *node);

Handle *timer_handle(TimerNode *node);
