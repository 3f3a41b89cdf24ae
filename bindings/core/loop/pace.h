// Tells when a run of steps has lasted a millisecond, without reading the clock at every step:
// the quicker the steps prove to be, the more of them pass between two readings.
#pragma once

#include <stdbool.h>

#include "core/loop/clock.h"

typedef struct {
  Nanos started, last_reading;
  int steps_to_reading, stride;
} Pace;

// Timing starts only after `untimed_steps`, so short runs never read the clock.
static inline void pace_start(Pace *pace, int untimed_steps) {
  pace->started = 0;
  pace->steps_to_reading = untimed_steps;
}

static inline void pace_start_now(Pace *pace) {
  pace->started = pace->last_reading = clock_now();
  pace->steps_to_reading = pace->stride = 1;
}

static inline void pace_step(Pace *pace) {
  pace->steps_to_reading--;
}

static inline bool pace_is_spent(Pace *pace) {
  enum { LONGEST_STRIDE = 16 };
  if (pace->steps_to_reading > 0) return false;
  if (!pace->started) {
    pace_start_now(pace);
    return false;
  }
  Nanos now = clock_now();
  if (now - pace->last_reading > 50 * MICROSECOND) {
    pace->stride = 1;
  } else if (pace->stride < LONGEST_STRIDE) {
    pace->stride *= 2;
  }
  pace->last_reading = now;
  pace->steps_to_reading = pace->stride;
  return now - pace->started >= MILLISECOND;
}
