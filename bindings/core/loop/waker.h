// The one source that wakes libuv for the next deadline: an absolute timerfd on Linux, which is
// never early, and libuv's millisecond timer elsewhere or with EVHOST_TIMER=poll.
#pragma once

#include <uv.h>

#include "core/loop/clock.h"

typedef struct {
  uv_timer_t timer;
  uv_poll_t poll;
  int timerfd; // -1 when libuv's timer is in use
  Nanos armed; // 0 once it has expired
} Waker;

// Returns 0 or a libuv error.
int waker_open(Waker *waker, uv_loop_t *uv);

// Makes the next blocking poll return at `deadline`, or sooner.
void waker_set(Waker *waker, Nanos deadline);

void waker_close(Waker *waker);
