// ping_pong MESSAGES IDLE_FDS: a byte bounces across a socket pair, on a bare epoll loop.
#include "common.h"
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

static int watched_pair(int epoll) {
  int ends[2];
  must(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), "socketpair");
  watch_input(epoll, ends[0]);
  watch_input(epoll, ends[1]);
  return ends[0];
}

int main(int argc, char **argv) {
  if (argc != 3) errx(2, "usage: ping_pong MESSAGES IDLE_FDS");
  long messages = number(argv[1]), idle = number(argv[2]), done = 0;
  int epoll = must(epoll_create1(0), "epoll_create1");
  for (long i = 0; i < idle; i += 2)
    watched_pair(epoll);

  must(write(watched_pair(epoll), "x", 1), "write");
  while (done < messages) {
    struct epoll_event events[64];
    int ready = must(epoll_wait(epoll, events, 64, -1), "epoll_wait");
    for (int i = 0; i < ready; i++) {
      char data[64];
      long size = must(read(events[i].data.fd, data, sizeof data), "read");
      done += size;
      if (done < messages) must(write(events[i].data.fd, data, size), "write");
    }
  }
  printf("done=%ld\n", done);
  return 0;
}
