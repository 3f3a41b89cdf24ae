// An fd that can be read and written without blocking, whoever opened it.
#pragma once

#include "core/io/fd_table.h"

typedef struct {
  Poller *poller; // NULL once closed
  bool can_read, can_write, is_socket;
  bool may_block; // so it is polled before each call
} Endpoint;

// Makes an endpoint on a duplicate of an fd whose flags must not change. Returns 0 or an errno.
int endpoint_borrow(FdTable *table, int fd, Endpoint *endpoint);

// These return a count, or a negated errno.
ssize_t endpoint_read(const Endpoint *endpoint, char *bytes, size_t length);
ssize_t endpoint_write(const Endpoint *endpoint, const char *bytes, size_t length);

// Sends what its layer has left to send. Returns 0 once that is nothing, or a negated errno.
int endpoint_flush(const Endpoint *endpoint);

static inline size_t endpoint_unsent(const Endpoint *endpoint) {
  const Layer *layer = endpoint->poller->layer;
  return layer ? buffer_length(&layer->unsent) : 0;
}
