#include "core/net/outside.h"

#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "core/net/address.h"

static bool is_awaited(const Poller *poller) {
  for (const Link *at = poller->listeners.next; at != &poller->listeners; at = at->next)
    if (CONTAINER(at, FdListener, sibling)->wanted) return true;
  return false;
}

static void list_own_addresses(const FdTable *table, Buffer *list) {
  for (size_t fd = 0; fd < table->capacity; fd++) {
    SocketAddress own = {.size = sizeof own.local};
    if (table->by_fd[fd] && getsockname(table->by_fd[fd]->polled_fd, &own.any, &own.size) == 0)
      buffer_append(list, &own, sizeof own);
  }
}

static bool is_listed(const Buffer *list, const SocketAddress *address) {
  for (size_t at = 0; at < buffer_length(list); at += sizeof *address)
    if (memcmp(buffer_front(list) + at + offsetof(SocketAddress, any), &address->any,
               address->size) == 0)
      return true;
  return false;
}

static bool is_local_peer_ours(int fd) {
#ifdef __linux__
  struct ucred peer;
  socklen_t size = sizeof peer;
  return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.pid == getpid();
#else
  (void)fd;
  return false;
#endif
}

// `own_addresses` is filled when it is first needed.
static bool has_outside_peer(const FdTable *table, int fd, Buffer *own_addresses) {
  SocketAddress peer = {.size = sizeof peer.local};
  if (getpeername(fd, &peer.any, &peer.size) < 0) { // anyone may answer a datagram
    int type = 0;
    socklen_t size = sizeof type;
    return getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &size) == 0 && type == SOCK_DGRAM;
  }
  if (peer.any.sa_family == AF_UNIX) return !is_local_peer_ours(fd);
  if (buffer_length(own_addresses) == 0) list_own_addresses(table, own_addresses);
  return !is_listed(own_addresses, &peer);
}

bool outside_peer_is_awaited(FdTable *table, bool only_stirred) {
  if (table->armed_count == 0) return false;
  Buffer own_addresses = {0};
  bool is_found = false;
  for (size_t fd = 0; fd < table->capacity; fd++) {
    Poller *poller = table->by_fd[fd];
    if (!poller || (only_stirred && !poller->is_stirred)) continue;
    if (only_stirred) poller->is_stirred = false;
    if (!is_found && is_awaited(poller))
      is_found = has_outside_peer(table, poller->polled_fd, &own_addresses);
  }
  buffer_free(&own_addresses);
  return is_found;
}
