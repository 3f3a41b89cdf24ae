// A growing queue of bytes. All zeros is an empty one.
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct {
  char *bytes;
  size_t start, end, capacity;
} Buffer;

static inline size_t buffer_length(const Buffer *buffer) {
  return buffer->end - buffer->start;
}

static inline char *buffer_front(const Buffer *buffer) {
  return buffer->bytes ? buffer->bytes + buffer->start : "";
}

// The bytes stay where they are until the buffer next grows.
static inline void buffer_consume(Buffer *buffer, size_t count) {
  buffer->start += count;
}

// Makes room for `count` more bytes after `end`. False when memory has run out.
bool buffer_reserve(Buffer *buffer, size_t count);
bool buffer_append(Buffer *buffer, const void *bytes, size_t count);
void buffer_free(Buffer *buffer);
