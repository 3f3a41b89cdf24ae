#ifndef BENCH_COMMON_H
#define BENCH_COMMON_H

#include <err.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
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

static inline int connect_on_loopback(long port) {
  struct sockaddr_in address = {
      .sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
  int on = 1, fd = must(socket(AF_INET, SOCK_STREAM, 0), "socket");
  // Closing with a reset leaves no port in TIME_WAIT for later runs to miss.
  struct linger reset = {.l_onoff = 1};
  must(setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof reset), "setsockopt");
  must(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), "setsockopt");
  must(connect(fd, (struct sockaddr *)&address, sizeof address), "connect");
  return fd;
}

#endif
