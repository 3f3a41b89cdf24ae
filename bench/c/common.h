#ifndef BENCH_COMMON_H
#define BENCH_COMMON_H

#include <err.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <time.h>

// Ends the program if a system call failed.
static inline long must(long result, const char *what) {
  if (result < 0) err(1, "%s", what);
  return result;
}

static inline double seconds_on(clockid_t clock) {
  struct timespec now;
  must(clock_gettime(clock, &now), "clock_gettime");
  return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static inline long number(const char *text) {
  return strtol(text, NULL, 10);
}

static inline void watch_input(int epoll, int fd) {
  struct epoll_event event = {.events = EPOLLIN, .data.fd = fd};
  must(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event), "epoll_ctl");
}

#endif
