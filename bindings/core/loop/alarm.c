#include "core/loop/alarm.h"

#include <errno.h>
#include <unistd.h>

#ifndef sigev_notify_thread_id // glibc lacked this name for long
#define sigev_notify_thread_id _sigev_un._tid
#endif

static void on_alarm(int number, siginfo_t *info, void *context) {
  (void)number, (void)context;
  if (info->si_code != SI_TIMER) return;
  int saved_errno = errno;
  Alarm *alarm = info->si_value.sival_ptr;
  alarm->deadline = NEVER;
  alarm->ring(alarm);
  errno = saved_errno;
}

int alarm_open(Alarm *alarm, void (*ring)(Alarm *alarm)) {
  if (alarm->is_open) return 0;
  struct sigaction action = {.sa_sigaction = on_alarm, .sa_flags = SA_SIGINFO | SA_RESTART};
  struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = ALARM_SIGNAL};
  event.sigev_value.sival_ptr = alarm;
#ifdef __linux__
  event.sigev_notify = SIGEV_THREAD_ID; // or a thread of some library might get it
  event.sigev_notify_thread_id = gettid();
#endif
  if (sigaction(ALARM_SIGNAL, &action, NULL) < 0) return errno;
  if (timer_create(CLOCK_MONOTONIC, &event, &alarm->timer) < 0) return errno;
  alarm->ring = ring;
  alarm->deadline = NEVER;
  alarm->is_open = true;
  return 0;
}

void alarm_set(Alarm *alarm, Nanos deadline) {
  if (!alarm->is_open) return;
  struct itimerspec expiry = nanos_to_expiry(deadline);
  alarm->deadline = deadline;
  timer_settime(alarm->timer, 0, &expiry, NULL);
}

void alarm_close(Alarm *alarm) {
  if (alarm->is_open) timer_delete(alarm->timer);
  alarm->is_open = false;
}
