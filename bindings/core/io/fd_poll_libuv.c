// Each fd has a poll handle, and the loop sleeps in libuv.
#include "core/io/fd_poll.h"

#ifndef FD_POLL_EPOLL
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

int fd_table_open(FdTable *table) {
  (void)table;
  return 0;
}

void fd_poll_close(FdTable *table) {
  (void)table;
}

static int init_poll(Poller *poller, int fd) {
  int error = -uv_poll_init(poller->table->uv, &poller->poll, fd);
  poller->has_poll = error == 0;
  return error;
}

// uv_poll_init makes its fd non-blocking. It gets a stand-in, whose number `fd` then takes over.
static int init_poll_keeping_flags(Poller *poller) {
  int stand_in = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (stand_in < 0) return errno;
  int error = init_poll(poller, stand_in);
  if (error) {
    close(stand_in);
    return error;
  }
  dup3(poller->polled_fd, stand_in, O_CLOEXEC);
  close(poller->polled_fd);
  poller->polled_fd = stand_in;
  return 0;
}

int fd_poll_add(Poller *poller, FdKind kind) {
  if (kind == OUR_SOCKET) return 0;
  if (kind == NON_BLOCKING) return init_poll(poller, poller->polled_fd);
  return fd_probe(poller->table, poller->polled_fd) ? EPERM : init_poll_keeping_flags(poller);
}

static void on_poll(uv_poll_t *poll, int status, int events) {
  Poller *poller = CONTAINER(poll, Poller, poll);
  fd_report(poller, status < 0 ? FD_READ | FD_WRITE : events); // the read or write will say why
  if (status < 0) fd_poll_set(poller, poller->armed);          // libuv has stopped it
}

bool fd_poll_set(Poller *poller, int events) {
  if (!poller->has_poll && init_poll(poller, poller->polled_fd)) return false;
  uv_poll_start(&poller->poll, events, on_poll); // with no events, this stops it
  return true;
}

static void free_poller(uv_handle_t *poll) {
  free(CONTAINER(poll, Poller, poll));
}

void fd_poll_free(Poller *poller) {
  if (poller->has_poll)
    uv_close((uv_handle_t *)&poller->poll, free_poller);
  else
    free(poller);
}

void fd_table_poll(FdTable *table, bool may_block) {
  uv_run(table->uv, may_block ? UV_RUN_ONCE : UV_RUN_NOWAIT);
}
#endif
