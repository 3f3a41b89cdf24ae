// With many timers, firing one is mostly waiting for memory, along a chain of pointers. Following
// the chains of a whole batch, one link at a time, lets those waits overlap. It changes nothing.
#pragma once

#include "lua/state.h"

// Fetches what the queue's upcoming timers will need.
void prefetch_upcoming(Loop *loop);
