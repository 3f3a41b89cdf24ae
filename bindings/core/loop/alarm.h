// Kernel timers that interrupt the calling thread, for use against code that never returns to the
// loop. They share the signal ALARM_SIGNAL, which scripts cannot listen for.
#pragma once

#include <signal.h>
#include <stdbool.h>

#include "core/loop/clock.h"

#define ALARM_SIGNAL (SIGRTMAX - 1) // valgrind keeps the last one

typedef struct Alarm {
  void (*ring)(struct Alarm *alarm); // runs in a signal handler
  timer_t timer;
  _Atomic Nanos deadline; // NEVER once it has rung
  bool is_open;
} Alarm;

// Returns 0 or an errno. Harmless when it is open.
int alarm_open(Alarm *alarm, void (*ring)(Alarm *alarm));

// NEVER disarms it. Safe in a signal handler.
void alarm_set(Alarm *alarm, Nanos deadline);

void alarm_close(Alarm *alarm);
