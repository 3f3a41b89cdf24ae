// The loop sleeps in an epoll of its own, in which libuv's is one fd among the rest.
//
// While 1,024 or more fds are ready, libuv polls again, up to 48 times, as it expects its callbacks
// to have read from them. Ours only record what is ready, so a busy server would be told the same
// thing again and again.
#include "core/io/fd_poll.h"

#ifdef FD_POLL_EPOLL
#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <unistd.h>

// One poll must find all that is ready, or a timeout could overtake input that came in time.
static bool reserve_events(FdTable *table, size_t count) {
  if (count <= table->event_capacity) return true;
  size_t capacity = 2 * count + 16;
  struct epoll_event *events = realloc(table->events, capacity * sizeof *events);
  if (!events) return false;
  table->events = events;
  table->event_capacity = capacity;
  return true;
}

int fd_table_open(FdTable *table) {
  if (!reserve_events(table, 1)) return ENOMEM;
  table->epoll = epoll_create1(EPOLL_CLOEXEC);
  if (table->epoll < 0) return errno;
  struct epoll_event event = {.events = EPOLLIN, .data.ptr = NULL};
  return epoll_ctl(table->epoll, EPOLL_CTL_ADD, uv_backend_fd(table->uv), &event) ? errno : 0;
}

void fd_poll_close(FdTable *table) {
  if (table->epoll >= 0) close(table->epoll);
  free(table->events);
}

int fd_poll_add(Poller *poller, FdKind kind) {
  if (kind == OUR_SOCKET) return 0;
  int error = fd_probe(poller->table, poller->polled_fd);
  if (kind == MAY_BLOCK) return error ? EPERM : 0;
  int on = 1;
  return !error && ioctl(poller->polled_fd, FIONBIO, &on) < 0 ? errno : error;
}

// An fd with no events leaves the epoll, which would otherwise still report its hang-up.
bool fd_poll_set(Poller *poller, int events) {
  FdTable *table = poller->table;
  if (events == poller->armed) return true;
  int change = !events ? EPOLL_CTL_DEL : poller->armed ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
  if (change == EPOLL_CTL_ADD && !reserve_events(table, table->armed_count + 2)) return false;
  struct epoll_event event = {.data.ptr = poller};
  event.events = (events & FD_READ ? EPOLLIN : 0) | (events & FD_WRITE ? EPOLLOUT : 0);
  return epoll_ctl(table->epoll, change, poller->polled_fd, &event) == 0;
}

// Closing is not enough, as the epoll keeps an fd for as long as any duplicate of it is open.
void fd_poll_free(Poller *poller) {
  fd_poll_set(poller, 0);
  free(poller);
}

static int events_of(uint32_t flags) {
  if (flags & (EPOLLERR | EPOLLHUP)) return FD_READ | FD_WRITE; // the read or write will say why
  return (flags & EPOLLIN ? FD_READ : 0) | (flags & EPOLLOUT ? FD_WRITE : 0);
}

void fd_table_poll(FdTable *table, bool may_block) {
  uv_loop_t *uv = table->uv;
  if (may_block) uv_update_time(uv);
  int timeout = may_block ? uv_backend_timeout(uv) : 0;
  int count = epoll_wait(table->epoll, table->events, (int)table->event_capacity, timeout);
  if (count < 0 && errno != EINTR) abort(); // the epoll was closed; libuv does the same
  bool libuv_has_events = false;
  for (int i = 0; i < count; i++) {
    Poller *poller = table->events[i].data.ptr;
    if (poller)
      fd_report(poller, events_of(table->events[i].events));
    else
      libuv_has_events = true;
  }
  uv_update_time(uv);
  if (libuv_has_events || uv_backend_timeout(uv) == 0) uv_run(uv, UV_RUN_NOWAIT);
}
#endif
