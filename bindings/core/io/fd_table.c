#include "core/io/fd_table.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __linux__
#include <sys/epoll.h>

static bool can_poll(const FdTable *table, int fd) {
  struct epoll_event event = {0};
  int epoll = uv_backend_fd(table->uv);
  return epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event) == 0 &&
         epoll_ctl(epoll, EPOLL_CTL_DEL, fd, &event) == 0;
}
#else
static bool can_poll(const FdTable *table, int fd) {
  (void)table;
  struct stat file;
  return fstat(fd, &file) == 0 && (S_ISFIFO(file.st_mode) || S_ISSOCK(file.st_mode) || isatty(fd));
}
#endif

void fd_table_init(FdTable *table, uv_loop_t *uv) {
  *table = (FdTable){.uv = uv};
  list_init(&table->ready);
  list_init(&table->ready_soon);
}

static void enqueue(Link *list, FdListener *listener, int events) {
  listener->ready = events;
  list_remove(&listener->queued);
  list_append(list, &listener->queued);
}

static void on_poll(uv_poll_t *poll, int status, int events);

static void arm(Poller *poller, int events) {
  poller->table->armed_count += (size_t)(events != 0) - (size_t)(poller->armed != 0);
  poller->armed = events;
  uv_poll_start(&poller->poll, events, on_poll); // with no events, this stops it
}

// Interest is dropped only here, once an event shows that nobody has it. So a task that waits
// again and again on one fd costs no system calls but the poll.
static void on_poll(uv_poll_t *poll, int status, int events) {
  Poller *poller = CONTAINER(poll, Poller, poll);
  if (status < 0) events = FD_READ | FD_WRITE; // so that the read or write reports the error
  if (events & FD_READ) poller->drained = false;
  int wanted = 0;
  for (Link *at = poller->listeners.next; at != &poller->listeners; at = at->next) {
    FdListener *listener = CONTAINER(at, FdListener, sibling);
    wanted |= listener->wanted;
    if (listener->wanted & events)
      enqueue(&poller->table->ready, listener, listener->wanted & events);
  }
  if (status < 0 || events & ~wanted) arm(poller, wanted); // after an error libuv has stopped it
}

// uv_poll_init makes its fd non-blocking. It gets a stand-in, whose number `fd` then takes over.
static int init_poll_keeping_flags(Poller *poller) {
  int stand_in = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (stand_in < 0) return errno;
  int error = -uv_poll_init(poller->table->uv, &poller->poll, stand_in);
  if (error) {
    close(stand_in);
    return error;
  }
  dup3(poller->polled_fd, stand_in, O_CLOEXEC);
  close(poller->polled_fd);
  poller->polled_fd = stand_in;
  return 0;
}

static int init_poll(Poller *poller, bool may_block) {
  int error;
  if (!may_block)
    error = -uv_poll_init(poller->table->uv, &poller->poll, poller->polled_fd);
  else
    error = can_poll(poller->table, poller->polled_fd) ? init_poll_keeping_flags(poller) : EPERM;
  poller->poll.data = poller->table;
  poller->has_poll = error == 0;
  poller->always_ready = error == EPERM; // a regular file or the like
  return poller->always_ready ? 0 : error;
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

static void free_poller(uv_handle_t *poll) {
  free(CONTAINER(poll, Poller, poll));
}

static void destroy(Poller *poller) {
  FdTable *table = poller->table;
  if ((size_t)poller->fd < table->capacity && table->by_fd[poller->fd] == poller)
    table->by_fd[poller->fd] = NULL;
  table->armed_count -= poller->armed != 0;
  if (poller->layer) poller->layer->class->free(poller->layer);
  int fd = poller->polled_fd;
  if (poller->has_poll)
    uv_close((uv_handle_t *)&poller->poll, free_poller);
  else
    free(poller);
  close(fd);
}

typedef enum { NON_BLOCKING, MAY_BLOCK, OUR_SOCKET } FdKind;

// Takes ownership of `model.polled_fd`, even when it fails.
static int create(Poller model, FdKind kind, Poller **created) {
  Poller *poller = malloc(sizeof *poller);
  if (!poller) {
    close(model.polled_fd);
    return ENOMEM;
  }
  *poller = model;
  list_init(&poller->listeners);
  int error = kind == OUR_SOCKET ? 0 : init_poll(poller, kind == MAY_BLOCK);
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
  if (poller->always_ready || (!poller->has_poll && init_poll(poller, false)))
    enqueue(&poller->table->ready_soon, listener, events);
  else
    arm(poller, poller->armed | events);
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

// Finds the pollers whose number a later fd has taken.
static void close_if_ours(uv_handle_t *handle, void *table) {
  if (handle->type == UV_POLL && handle->data == table && !uv_is_closing(handle))
    fd_close(CONTAINER(handle, Poller, poll));
}

void fd_table_close(FdTable *table) {
  for (size_t fd = 0; fd < table->capacity; fd++)
    if (table->by_fd[fd]) fd_close(table->by_fd[fd]);
  uv_walk(table->uv, close_if_ours, table);
  free(table->by_fd);
  fd_table_init(table, table->uv);
}
