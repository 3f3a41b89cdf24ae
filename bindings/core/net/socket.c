#include "core/net/socket.h"

#include <errno.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static void set_option(int fd, int level, int name, int value) {
  (void)setsockopt(fd, level, name, &value, sizeof value);
}

// Accepted sockets inherit these. Without keep-alive, a peer that vanished would hold a read for
// good.
static int open_for(const SocketAddress *address) {
  int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (fd < 0) return -errno;
  if (address->any.sa_family == AF_UNIX) return fd;
  set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
  return fd;
}

static int fail(int fd, int error) {
  close(fd);
  return -error;
}

// The probe is of the wrong type, so a live server sees no connection: that gives EPROTOTYPE.
bool socket_remove_stale(const SocketAddress *address) {
  struct stat file;
  const char *path = address->local.sun_path;
  if (address->any.sa_family != AF_UNIX || lstat(path, &file) < 0 || !S_ISSOCK(file.st_mode))
    return false;
  int probe = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  if (probe < 0) return false;
  bool is_stale = connect(probe, &address->any, address->size) < 0 && errno == ECONNREFUSED;
  close(probe);
  return is_stale && unlink(path) == 0;
}

int socket_listen(const SocketAddress *address) {
  int fd = open_for(address);
  if (fd < 0) return fd;
  set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
  if (address->any.sa_family == AF_INET6) set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  socket_remove_stale(address);
  // The kernel lowers the backlog to the most that it allows.
  if (bind(fd, &address->any, address->size) < 0 || listen(fd, INT_MAX) < 0) return fail(fd, errno);
  return fd;
}

int socket_connect(const SocketAddress *address) {
  int fd = open_for(address);
  if (fd < 0 || connect(fd, &address->any, address->size) == 0 || errno == EINPROGRESS) return fd;
  return fail(fd, errno);
}

int socket_error(int fd) {
  int error = 0;
  socklen_t size = sizeof error;
  return getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &size) < 0 ? errno : error;
}

int socket_own_address(int fd, SocketAddress *address) {
  *address = (SocketAddress){.size = sizeof address->local};
  return getsockname(fd, &address->any, &address->size) < 0 ? errno : 0;
}

int socket_peer_address(int fd, SocketAddress *address) {
  *address = (SocketAddress){.size = sizeof address->local};
  return getpeername(fd, &address->any, &address->size) < 0 ? errno : 0;
}

void socket_raise_fd_limit(void) {
  enum { WANTED_FD_LIMIT = 65536 };
  struct rlimit limit;
  if (getrlimit(RLIMIT_NOFILE, &limit) < 0 || limit.rlim_cur >= WANTED_FD_LIMIT) return;
  limit.rlim_cur = limit.rlim_max < WANTED_FD_LIMIT ? limit.rlim_max : WANTED_FD_LIMIT;
  (void)setrlimit(RLIMIT_NOFILE, &limit);
}
