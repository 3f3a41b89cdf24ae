// How the fd table asks the kernel what is ready: with an epoll of its own (fd_poll_epoll.c), or
// else through libuv (fd_poll_libuv.c). Only those files and fd_table.c include this.
#pragma once

#include "core/io/fd_table.h"

typedef enum { NON_BLOCKING, MAY_BLOCK, OUR_SOCKET } FdKind;

void fd_poll_close(FdTable *table);

// Prepares to poll `polled_fd`, and makes it NON_BLOCKING if that is its kind. Returns 0, EPERM if
// it is always ready, or another errno.
int fd_poll_add(Poller *poller, FdKind kind);

// Polls for `events` in place of those that are `armed`. False if there is no memory for that.
bool fd_poll_set(Poller *poller, int events);

// Stops polling and frees the Poller. Its fd must still be open.
void fd_poll_free(Poller *poller);

// The rest is the fd table's.

// Returns 0 if the fd can be polled, and otherwise an errno.
int fd_probe(const FdTable *table, int fd);

// Queues the listeners that want any of the events.
void fd_report(Poller *poller, int events);
