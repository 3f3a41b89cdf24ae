#include "core/loop/waker.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef __linux__
#include <sys/timerfd.h>

// Setting the timerfd again clears it, which saves a read.
static void on_timerfd(uv_poll_t *poll, int status, int events) {
  (void)status, (void)events;
  ((Waker *)poll->data)->armed = 0;
}

static int open_timerfd(Waker *waker, uv_loop_t *uv) {
  const char *choice = getenv("EVHOST_TIMER");
  if (choice && strcmp(choice, "poll") == 0) return 0;
  int fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
  if (fd < 0) return -errno;
  int error = uv_poll_init(uv, &waker->poll, fd);
  if (error) {
    close(fd);
    return error;
  }
  waker->timerfd = fd;
  waker->poll.data = waker;
  return uv_poll_start(&waker->poll, UV_READABLE, on_timerfd);
}

static void set_timerfd(Waker *waker, Nanos deadline) {
  // One early wake is cheaper than a system call each time that a timeout is put off.
  if (waker->armed && waker->armed <= deadline) return;
  struct itimerspec expiry = nanos_to_expiry(deadline);
  timerfd_settime(waker->timerfd, 0, &expiry, NULL);
  waker->armed = deadline;
}
#else
#define open_timerfd(waker, uv) 0
#define set_timerfd(waker, deadline) (void)0
#endif

// libuv may run this before it polls, and would then block with no timeout.
static void on_timer(uv_timer_t *timer) {
  uv_stop(timer->loop);
}

int waker_open(Waker *waker, uv_loop_t *uv) {
  waker->timerfd = -1;
  waker->armed = NEVER;
  uv_timer_init(uv, &waker->timer);
  return open_timerfd(waker, uv);
}

void waker_set(Waker *waker, Nanos deadline) {
  if (waker->timerfd >= 0) {
    set_timerfd(waker, deadline);
  } else if (deadline == NEVER) {
    uv_timer_stop(&waker->timer);
  } else {
    uv_update_time(waker->timer.loop);
    Nanos now = clock_now();
    Nanos left = deadline > now ? deadline - now : 0;
    uv_timer_start(&waker->timer, on_timer, (left + MILLISECOND - 1) / MILLISECOND, 0);
  }
}

void waker_close(Waker *waker) {
  uv_close((uv_handle_t *)&waker->timer, NULL);
  if (waker->timerfd < 0) return;
  uv_close((uv_handle_t *)&waker->poll, NULL);
  close(waker->timerfd);
}
