// With many timers or sockets, an event is mostly a wait for memory, along a chain of pointers.
// Following the chains of a whole batch, one link at a time, lets those waits overlap. It changes
// nothing.
#pragma once

#include "native/loop/state.h"

// Fetches what the queue's upcoming timers will need.
void prefetch_upcoming(Loop *loop);

// The tasks that read from the first so many of the ready fds.
enum { PREFETCHED_READERS = 16 };
void prefetch_readers(Loop *loop);
