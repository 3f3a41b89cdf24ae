#include "core/io/endpoint.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

// On Linux this opens the same pipe with flags of its own. It fails on another user's.
static int reopen_pipe(int fd, int access) {
#ifdef __linux__
  char path[40];
  (void)snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
  return open(path, access | O_NONBLOCK | O_CLOEXEC);
#else
  return -1;
#endif
}

int endpoint_borrow(FdTable *table, int fd, Endpoint *endpoint) {
  struct stat file;
  int flags = fcntl(fd, F_GETFL);
  if (flags < 0 || fstat(fd, &file) < 0) return errno;
  int access = flags & O_ACCMODE;
  int own = S_ISFIFO(file.st_mode) ? reopen_pipe(fd, access) : -1;
  bool is_shared = own < 0;
  if (is_shared) own = fcntl(fd, F_DUPFD_CLOEXEC, 3);
  if (own < 0) return errno;
  int error = fd_own(table, own, is_shared, &endpoint->poller);
  if (error) return error;
  endpoint->can_read = access != O_WRONLY;
  endpoint->can_write = access != O_RDONLY;
  endpoint->is_socket = S_ISSOCK(file.st_mode);
  endpoint->may_block = is_shared && !endpoint->is_socket && !endpoint->poller->always_ready;
  return 0;
}

static ssize_t outcome(ssize_t count) {
  if (count >= 0) return count;
  return errno == EINTR ? -EAGAIN : -errno;
}

static ssize_t send_to(Poller *poller, const char *bytes, size_t length) {
  poller->is_stirred = true;
  return outcome(send(poller->fd, bytes, length, MSG_DONTWAIT | MSG_NOSIGNAL));
}

int endpoint_flush(const Endpoint *endpoint) {
  Layer *layer = endpoint->poller->layer;
  if (!layer) return 0;
  Buffer *unsent = &layer->unsent;
  ssize_t sent = 0;
  while (sent >= 0 && buffer_length(unsent) > 0) {
    sent = send_to(endpoint->poller, buffer_front(unsent), buffer_length(unsent));
    if (sent > 0) buffer_consume(unsent, (size_t)sent);
  }
  if (sent != -EAGAIN) buffer_free(unsent);
  return sent < 0 ? (int)sent : 0;
}

static ssize_t write_through(const Endpoint *endpoint, const char *bytes, size_t length) {
  Layer *layer = endpoint->poller->layer;
  int error = endpoint_flush(endpoint);
  if (error) return error;
  ssize_t count = layer->class->write(layer, bytes, length);
  error = endpoint_flush(endpoint);
  return error && error != -EAGAIN ? error : count;
}

ssize_t endpoint_read(const Endpoint *endpoint, char *bytes, size_t length) {
  int fd = endpoint->poller->fd;
  Layer *layer = endpoint->poller->layer;
  if (layer) return layer->class->read(layer, bytes, length);
  if (endpoint->is_socket) return outcome(recv(fd, bytes, length, MSG_DONTWAIT));
  if (endpoint->may_block && !fd_ready_now(fd, FD_READ)) return -EAGAIN;
  return outcome(read(fd, bytes, length));
}

ssize_t endpoint_write(const Endpoint *endpoint, const char *bytes, size_t length) {
  int fd = endpoint->poller->fd;
  if (endpoint->poller->layer) return write_through(endpoint, bytes, length);
  if (endpoint->is_socket) return send_to(endpoint->poller, bytes, length);
  if (endpoint->may_block) {
    if (!fd_ready_now(fd, FD_WRITE)) return -EAGAIN;
    if (length > _POSIX_PIPE_BUF) length = _POSIX_PIPE_BUF; // all that being writable promises
  }
  return outcome(write(fd, bytes, length));
}
