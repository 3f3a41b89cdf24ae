#include "core/io/fd_table.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/io/fd_poll.h"

#ifdef __linux__
#include <sys/epoll.h>

int fd_probe(const FdTable *table, int fd) {
  struct epoll_event event = {0};
  int epoll = uv_backend_fd(table->uv);
  if (epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event) < 0) return errno;
  return epoll_ctl(epoll, EPOLL_CTL_DEL, fd, &event) < 0 ? errno : 0;
}
#else
int fd_probe(const FdTable *table, int fd) {
  (void)table;
  struct stat file;
  if (fstat(fd, &file) < 0) return errno;
  return S_ISFIFO(file.st_mode) || S_ISSOCK(file.st_mode) || isatty(fd) ? 0 : EPERM;
}
#endif

void fd_table_init(FdTable *table, uv_loop_t *uv) {
  *table = (FdTable){.uv = uv, .epoll = -1};
  list_init(&table->pollers);
  list_init(&table->ready);
  list_init(&table->ready_soon);
}

static void enqueue(Link *list, FdListener *listener, int events) {
  listener->ready = events;
  list_remove(&listener->queued);
  list_append(list, &listener->queued);
}

static bool arm(Poller *poller, int events) {
  if (!fd_poll_set(poller, events)) return false;
  poller->table->armed_count += (size_t)(events != 0) - (size_t)(poller->armed != 0);
  poller->armed = events;
  return true;
}

// Interest is dropped only here, once an event shows that nobody has it. So a task that waits
// again and again on one fd costs no system calls but the poll.
void fd_report(Poller *poller, int events) {
  if (events & FD_READ) poller->drained = false;
  int wanted = 0;
  for (Link *at = poller->listeners.next; at != &poller->listeners; at = at->next) {
    FdListener *listener = CONTAINER(at, FdListener, sibling);
    wanted |= listener->wanted;
    if (listener->wanted & events)
      enqueue(&poller->table->ready, listener, listener->wanted & events);
  }
  if (events & ~wanted) arm(poller, wanted);
}

static int enter(FdTable *table, Poller *poller) {
  size_t fd = (size_t)poller->fd;
  if (fd >= table->capacity) {
    size_t capacity = 2 * fd + 16;
    Poller **by_fd = realloc(table->by_fd, capacity * sizeof(Poller *));
    if (!by_fd) return ENOMEM;
    memset(by_fd + table->capacity, 0, (capacity - table->capacity) * sizeof(Poller *));
    table->by_fd = by_fd;
    table->capacity = capacity;
  }
  table->by_fd[fd] = poller;
  return 0;
}

static void destroy(Poller *poller) {
  FdTable *table = poller->table;
  if ((size_t)poller->fd < table->capacity && table->by_fd[poller->fd] == poller)
    table->by_fd[poller->fd] = NULL;
  table->armed_count -= poller->armed != 0;
  if (poller->layer) poller->layer->class->free(poller->layer);
  int fd = poller->polled_fd;
  list_remove(&poller->in_table);
  fd_poll_free(poller);
  close(fd);
}

// Takes ownership of `model.polled_fd`, even when it fails.
static int create(Poller model, FdKind kind, Poller **created) {
  Poller *poller = malloc(sizeof *poller);
  if (!poller) {
    close(model.polled_fd);
    return ENOMEM;
  }
  *poller = model;
  list_init(&poller->listeners);
  list_append(&poller->table->pollers, &poller->in_table);
  int error = fd_poll_add(poller, kind);
  poller->always_ready = error == EPERM; // a regular file or the like
  if (poller->always_ready) error = 0;
  if (poller->owned) poller->fd = poller->polled_fd;
  if (!error) error = enter(poller->table, poller);
  if (error)
    destroy(poller);
  else
    *created = poller;
  return error;
}

int fd_own(FdTable *table, int fd, bool may_block, Poller **poller) {
  return create((Poller){.table = table, .polled_fd = fd, .owned = true},
                may_block ? MAY_BLOCK : NON_BLOCKING, poller);
}

int fd_own_socket(FdTable *table, int fd, Poller **poller) {
  return create((Poller){.table = table, .polled_fd = fd, .owned = true}, OUR_SOCKET, poller);
}

int fd_find(FdTable *table, int fd, Poller **poller) {
  *poller = fd_owned(table, fd);
  if (*poller) return 0;

  struct stat file;
  int flags = fcntl(fd, F_GETFL);
  if (flags < 0 || fstat(fd, &file) < 0) return errno;
  Poller model = {.table = table, .fd = fd, .device = file.st_dev, .inode = file.st_ino};
  model.access = flags & O_ACCMODE;
  *poller = (size_t)fd < table->capacity ? table->by_fd[fd] : NULL;
  if (*poller && (*poller)->device == model.device && (*poller)->inode == model.inode &&
      (*poller)->access == model.access)
    return 0;

  model.polled_fd = fcntl(fd, F_DUPFD_CLOEXEC, 3);
  return model.polled_fd < 0 ? errno
                             : create(model, flags & O_NONBLOCK ? NON_BLOCKING : MAY_BLOCK, poller);
}

void fd_attach(FdListener *listener, Poller *poller, FdNotify notify) {
  *listener = (FdListener){.poller = poller, .notify = notify};
  list_init(&listener->queued);
  list_append(&poller->listeners, &listener->sibling);
}

static void unlink_listener(FdListener *listener) {
  list_remove(&listener->sibling);
  list_remove(&listener->queued);
  listener->poller = NULL;
}

void fd_detach(FdListener *listener) {
  Poller *poller = listener->poller;
  if (!poller) return;
  unlink_listener(listener);
  if (!poller->owned && list_is_empty(&poller->listeners)) destroy(poller);
}

void fd_close(Poller *poller) {
  while (!list_is_empty(&poller->listeners)) {
    FdListener *listener = CONTAINER(poller->listeners.next, FdListener, sibling);
    unlink_listener(listener);
    listener->notify(poller->table, listener, FD_CLOSED);
  }
  destroy(poller);
}

void fd_want(FdListener *listener, int events) {
  Poller *poller = listener->poller;
  listener->wanted = events;
  poller->is_stirred |= events != 0;
  if (!(listener->ready &= events)) list_remove(&listener->queued);
  if (events & FD_READ && poller->layer && poller->layer->has_pending)
    enqueue(&poller->table->ready_soon, listener, FD_READ);
  if (!(events & ~poller->armed)) return;
  // If the kernel has no memory to poll it with, it is tried in every turn until there is.
  if (poller->always_ready || !arm(poller, poller->armed | events))
    enqueue(&poller->table->ready_soon, listener, events);
}

void fd_try_first(FdListener *listener, int events) {
  listener->wanted = events;
  enqueue(&listener->poller->table->ready_soon, listener, events);
}

void fd_want_or_buffered(FdListener *listener, int events) {
  Poller *poller = listener->poller;
  fd_want(listener, events);
  if (events & FD_READ && fd_has_read_ahead(poller) && !poller->always_ready)
    enqueue(&poller->table->ready_soon, listener, FD_READ);
}

int fd_ready_now(int fd, int events) {
  struct pollfd query = {.fd = fd};
  query.events = (short)((events & FD_READ ? POLLIN : 0) | (events & FD_WRITE ? POLLOUT : 0));
  if (poll(&query, 1, 0) <= 0) return 0;
  if (query.revents & POLLNVAL) {
    errno = EBADF;
    return -1;
  }
  if (query.revents & (POLLERR | POLLHUP)) return events;
  return (query.revents & POLLIN ? FD_READ : 0) | (query.revents & POLLOUT ? FD_WRITE : 0);
}

void fd_table_notify_next(FdTable *table) {
  FdListener *listener = CONTAINER(table->ready.next, FdListener, queued);
  list_remove(&listener->queued);
  listener->notify(table, listener, listener->ready);
}

void fd_table_close(FdTable *table) {
  while (!list_is_empty(&table->pollers))
    fd_close(CONTAINER(table->pollers.next, Poller, in_table));
  fd_poll_close(table);
  free(table->by_fd);
  fd_table_init(table, table->uv);
}
