#include "core/loop/signals.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

// A backlog longer than this is merged, as the kernel merges signals anyway.
enum { LONGEST_BACKLOG = 256 };

static _Atomic(uv_async_t *) wake_handle;
static _Atomic SignalObserver current_observer;
static atomic_bool any_arrived;
static atomic_uint arrived[NSIG];
static atomic_int catch_counts[NSIG];
static struct sigaction old_actions[NSIG];
static unsigned collected[NSIG];
static unsigned collected_total;

static void on_signal(int number) {
  int saved_errno = errno;
  SignalObserver observer = current_observer;
  if (observer) observer(number);
  arrived[number]++;
  any_arrived = true;
  uv_async_t *wake = wake_handle;
  if (wake) uv_async_send(wake); // NOLINT(bugprone-signal-handler): libuv promises that it is safe
  errno = saved_errno;
}

bool signals_open(uv_async_t *wake) {
  uv_async_t *none = NULL;
  return atomic_compare_exchange_strong(&wake_handle, &none, wake);
}

void signals_close(void) {
  for (int number = 1; number < NSIG; number++)
    while (catch_counts[number] > 0)
      signals_release(number);
  current_observer = NULL;
  wake_handle = NULL;
}

// The action is set each time, since Lua's interpreter sets its own for each chunk that it runs.
int signals_catch(int number) {
  struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
  struct sigaction before;
  sigfillset(&action.sa_mask);
  if (sigaction(number, &action, &before) < 0) return errno;
  if (before.sa_handler != on_signal) old_actions[number] = before;
  sigset_t just_this;
  sigemptyset(&just_this);
  sigaddset(&just_this, number);
  pthread_sigmask(SIG_UNBLOCK, &just_this, NULL);
  catch_counts[number]++;
  return 0;
}

bool signals_is_plain_handler(const struct sigaction *action) {
  return !(action->sa_flags & SA_SIGINFO) && action->sa_handler != SIG_DFL &&
         action->sa_handler != SIG_IGN;
}

void signals_pass_on(int number) {
  if (signals_is_plain_handler(&old_actions[number])) old_actions[number].sa_handler(number);
}

void signals_release(int number) {
  if (--catch_counts[number] > 0) return;
  sigaction(number, &old_actions[number], NULL);
  arrived[number] = 0;
  collected_total -= collected[number];
  collected[number] = 0;
}

int signals_catch_count(int number) {
  return catch_counts[number];
}

void signals_observe(SignalObserver observer) {
  current_observer = observer;
}

bool signals_collect(void) {
  if (any_arrived) {
    any_arrived = false;
    for (int number = 1; number < NSIG; number++) {
      unsigned count = arrived[number] ? atomic_exchange(&arrived[number], 0) : 0;
      count = count < LONGEST_BACKLOG ? count : LONGEST_BACKLOG;
      collected[number] += count;
      collected_total += count;
    }
  }
  return collected_total > 0;
}

int signals_next(void) {
  static int last; // taking turns keeps a flood from delaying the others
  if (collected_total == 0) return 0;
  do
    last = last % (NSIG - 1) + 1;
  while (collected[last] == 0);
  collected[last]--;
  collected_total--;
  return last;
}

#define NAMED(name) [SIG##name] = #name
static const char *const NAMES[NSIG] = {
    NAMED(HUP),  NAMED(INT),    NAMED(QUIT), NAMED(ILL),   NAMED(TRAP), NAMED(ABRT),
    NAMED(BUS),  NAMED(FPE),    NAMED(KILL), NAMED(USR1),  NAMED(SEGV), NAMED(USR2),
    NAMED(PIPE), NAMED(ALRM),   NAMED(TERM), NAMED(CHLD),  NAMED(CONT), NAMED(STOP),
    NAMED(TSTP), NAMED(TTIN),   NAMED(TTOU), NAMED(URG),   NAMED(XCPU), NAMED(XFSZ),
    NAMED(PROF), NAMED(VTALRM), NAMED(IO),   NAMED(WINCH), NAMED(SYS),
#ifdef SIGPWR
    NAMED(PWR),
#endif
};

const char *signal_to_name(int number, char name[SIGNAL_NAME_SIZE]) {
  if (number > 0 && number < NSIG && NAMES[number])
    (void)snprintf(name, SIGNAL_NAME_SIZE, "SIG%s", NAMES[number]);
  else if (number == SIGRTMIN)
    (void)snprintf(name, SIGNAL_NAME_SIZE, "SIGRTMIN");
  else if (number > SIGRTMIN)
    (void)snprintf(name, SIGNAL_NAME_SIZE, "SIGRTMIN+%d", number - SIGRTMIN);
  else
    (void)snprintf(name, SIGNAL_NAME_SIZE, "SIG%d", number);
  return name;
}

int signal_from_name(const char *name) {
  if (strncasecmp(name, "SIG", 3) == 0) name += 3;
  char known[SIGNAL_NAME_SIZE];
  for (int number = 1; number < NSIG; number++)
    if (strcasecmp(name, signal_to_name(number, known) + 3) == 0) return number;
  return 0;
}
