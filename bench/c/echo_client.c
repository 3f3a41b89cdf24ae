// echo_client PORT SERVER_PID CONNECTIONS DEPTH LINES: keeps DEPTH lines in flight on each loopback
// connection, checks each byte that returns, and prints the CPU time that the server used.
#include "common.h"
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { MAX_FDS = 12000, LINE_SIZE = 64, MAX_DEPTH = 64, WARM_UP_BATCHES = 10000 };
static char batch[LINE_SIZE * MAX_DEPTH + 1];
static size_t batch_size, received[MAX_FDS];

static void send_batch(int fd) {
  if (write(fd, batch, batch_size) != (ssize_t)batch_size) err(1, "write");
}

// Returns 1 when the whole batch has come back.
static int receive(int fd) {
  char data[sizeof batch];
  size_t size = must(read(fd, data, sizeof data), "read");
  if (size == 0 || received[fd] + size > batch_size ||
      memcmp(data, batch + received[fd], size) != 0)
    errx(1, "the server sent a wrong echo");
  received[fd] = (received[fd] + size) % batch_size;
  return received[fd] == 0;
}

// One exchange before the next connect keeps the server's backlog from overflowing.
static int connect_to(long port) {
  int fd = connect_on_loopback(port);
  if (fd >= MAX_FDS) errx(1, "too many connections");
  send_batch(fd);
  while (!receive(fd)) {
  }
  return fd;
}

// Waits for `batches` echoes, and sends a new batch after each.
static void exchange(int epoll, long batches) {
  while (batches > 0) {
    struct epoll_event events[1024];
    int ready = must(epoll_wait(epoll, events, batches < 1024 ? batches : 1024, -1), "epoll_wait");
    for (int i = 0; i < ready; i++) {
      if (!receive(events[i].data.fd)) continue;
      send_batch(events[i].data.fd);
      batches--;
    }
  }
}

int main(int argc, char **argv) {
  if (argc != 6) errx(2, "usage: echo_client PORT SERVER_PID CONNECTIONS DEPTH LINES");
  long connections = number(argv[3]), depth = number(argv[4]), lines = number(argv[5]);
  clockid_t server_cpu;
  if (depth < 1 || depth > MAX_DEPTH || connections > MAX_FDS) errx(2, "out of range");
  if (clock_getcpuclockid(number(argv[2]), &server_cpu) != 0) errx(1, "no such server");
  for (long i = 0; i < depth; i++)
    batch_size += sprintf(batch + batch_size, "%0*ld\n", LINE_SIZE - 1, i);

  static int fds[MAX_FDS];
  int epoll = must(epoll_create1(0), "epoll_create1");
  for (long i = 0; i < connections; i++)
    watch_input(epoll, fds[i] = connect_to(number(argv[1])));
  for (long i = 0; i < connections; i++)
    send_batch(fds[i]);
  exchange(epoll, WARM_UP_BATCHES);

  double start = seconds_on(server_cpu);
  exchange(epoll, lines / depth);
  printf("done=%ld server_cpu=%.9f\n", lines / depth * depth, seconds_on(server_cpu) - start);
  return 0;
}
