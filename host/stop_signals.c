// The second signal and the watchdog act inside signal handlers, so they work while Lua spins.
#include "stop_signals.h"

#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/loop/signals.h"
#include "native/loop/shutdown.h"
#include "script.h"

#define PATIENCE_AFTER_GRACE (5 * SECOND)
#define ECHO_TIME (20 * MILLISECOND)

static const Loop *hosted_loop;
static Alarm watchdog;
static atomic_int latest_signal, unheard_signal;
static atomic_bool is_stopping;

// A worker can get one signal twice: passed on by its supervisor, and sent to the whole service.
static bool is_worker;
static bool catches_hangup;

static bool is_stop_signal(int number) {
  return number == SIGINT || number == SIGTERM || (number == SIGHUP && catches_hangup);
}

static void die(const char *message, int exit_code) {
  struct pollfd query = {.fd = STDERR_FILENO, .events = POLLOUT};
  if (poll(&query, 1, 0) > 0) (void)!write(STDERR_FILENO, message, strlen(message));
  _exit(exit_code);
}

static void on_watchdog(Alarm *alarm) {
  (void)alarm;
  die("evhost: still running 5 s after the grace period; stopping by force\n", EXIT_FAILURE);
}

static void start_watchdog(void) {
  if (atomic_exchange(&is_stopping, true)) return;
  alarm_set(&watchdog, nanos_add(clock_now() + PATIENCE_AFTER_GRACE, hosted_loop->grace));
}

// timeout(1), for one, sends its signal to the process and then again to its group.
static bool is_second_signal(int number) {
  static _Atomic Nanos latest_at;
  Nanos now = clock_now();
  Nanos gap = now - atomic_exchange(&latest_at, now);
  int before = atomic_exchange(&latest_signal, number);
  return before && (before != number || gap > ECHO_TIME);
}

static void observe(int number) {
  if (!is_stop_signal(number)) return;
  // A closed terminal sends SIGHUP more than once, and nobody is there to be impatient.
  if (number != SIGHUP && is_second_signal(number) && is_stopping && !is_worker)
    die("evhost: a second signal; stopping by force\n", 128 + number);
  if (signals_catch_count(number) > 1) return; // the script listens
  unheard_signal = number;
  start_watchdog();
}

static void on_unheard_signal(Loop *loop, int number) {
  if (!is_stop_signal(number)) return;
  loop->was_told_to_stop = true;
  shutdown_begin(loop, number == SIGTERM ? EXIT_SUCCESS : 128 + number);
}

void stop_signals_heed(Loop *loop) {
  on_unheard_signal(loop, unheard_signal);
}

// A script that has simply run out of work may take its time over its hooks.
static void on_shutdown(Loop *loop) {
  if (!loop->has_script_ended) start_watchdog();
}

// stop_signal() -> the number of the latest SIGINT or SIGTERM, if one has come
static int l_stop_signal(lua_State *L) {
  lua_pushinteger(L, latest_signal);
  return latest_signal != 0;
}

void stop_signals_install(lua_State *L, Loop *loop) {
  lua_pushcfunction(L, l_stop_signal);
  script_set_setting(L, "stop_signal");
  is_worker = getenv("EVHOST_WORKER") != NULL;
  hosted_loop = loop;
  int error = alarm_open(&watchdog, on_watchdog);
  if (error) luaL_error(L, "cannot create a timer: %s", strerror(error));
  loop->on_unheard_signal = on_unheard_signal;
  loop->on_shutdown = on_shutdown;
  signals_observe(observe);
  signals_catch(SIGINT);
  signals_catch(SIGTERM);
  struct sigaction before; // nohup has it ignored
  catches_hangup = sigaction(SIGHUP, NULL, &before) == 0 && before.sa_handler != SIG_IGN;
  if (catches_hangup) signals_catch(SIGHUP);
}
