// Makes sockets: non-blocking, closed on exec, and with Nagle's delay off.
#pragma once

#include "core/net/address.h"

// These return an fd, or a negated errno.

// A Unix socket's file is replaced if the server that made it is gone.
int socket_listen(const SocketAddress *address);

// The socket becomes writable when it is connected or has failed, and socket_error tells which.
int socket_connect(const SocketAddress *address);

int socket_error(int fd);

// These return 0 or an errno.
int socket_own_address(int fd, SocketAddress *address);
int socket_peer_address(int fd, SocketAddress *address);

// Removes the file of a Unix socket that nobody listens on. Leaves any other file alone.
bool socket_remove_stale(const SocketAddress *address);

// The usual soft limit of 1,024 is there for select(), which the loop doesn't use. Children inherit
// the limit and some close every fd below it, so it is raised only at need, and only so far.
void socket_raise_fd_limit(void);
