// Time as whole nanoseconds.
#pragma once

#include <stdint.h>
#include <time.h>

typedef uint64_t Nanos;

#define MICROSECOND ((Nanos)1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)
#define NEVER UINT64_MAX

static inline Nanos clock_read(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return (Nanos)now.tv_sec * SECOND + (Nanos)now.tv_nsec;
}

static inline Nanos clock_now(void) {
  return clock_read(CLOCK_MONOTONIC);
}

// Saturates, so that a huge delay waits instead of wrapping round.
static inline Nanos nanos_add(Nanos a, Nanos b) {
  return a + b < a ? NEVER : a + b;
}

// Below zero is zero, and past 285 years is never.
static inline Nanos nanos_from_seconds(double seconds) {
  if (seconds >= 9e9) return NEVER;
  return seconds > 0 ? (Nanos)(int64_t)(seconds * 1e9 + 0.5) : 0;
}

static inline double nanos_to_seconds(Nanos nanos) {
  return (double)nanos / 1e9;
}

static inline struct timespec nanos_to_timespec(Nanos nanos) {
  return (struct timespec){(time_t)(nanos / SECOND), (long)(nanos % SECOND)};
}

// The setting of a one-shot kernel timer for a monotonic deadline. NEVER disarms it. It is
// relative, which is never early either, because libfaketime shifts absolute ones on whatever
// clock.
static inline struct itimerspec nanos_to_expiry(Nanos deadline) {
  struct itimerspec expiry = {{0, 0}, {0, 0}};
  if (deadline == NEVER) return expiry;
  Nanos now = clock_now();
  expiry.it_value = nanos_to_timespec(deadline > now ? deadline - now : 1);
  return expiry;
}
