// Catches signals for the process. Each has its own counter, so a flood of one cannot push another
// out, as it can in the pipe behind uv_signal.
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <uv.h>

// Runs in the signal handler, before the signal is counted.
typedef void (*SignalObserver)(int number);

// Signals go to one loop, which `wake` belongs to. False if another has them.
bool signals_open(uv_async_t *wake);

// Puts back what each signal did before.
void signals_close(void);

// Calls nest; the last release restores the old action. Returns 0 or an errno.
int signals_catch(int number);
void signals_release(int number);
int signals_catch_count(int number);

bool signals_is_plain_handler(const struct sigaction *action);

// For an observer: calls the handler that the signal had before, if that was a plain one.
void signals_pass_on(int number);

void signals_observe(SignalObserver observer);

// Notes the signals that have arrived so far, for signals_next. False if there are none.
bool signals_collect(void);

// One collected signal, or 0.
int signals_next(void);

// "SIGHUP", "hup" or "RTMIN+1" as a number; 0 if unknown.
int signal_from_name(const char *name);

enum { SIGNAL_NAME_SIZE = 24 };
const char *signal_to_name(int number, char name[SIGNAL_NAME_SIZE]);
