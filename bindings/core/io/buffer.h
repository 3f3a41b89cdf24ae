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

// Many buffers that are mostly empty can pass one block of memory round, through a spare.

// As buffer_reserve, but a buffer with no memory takes the spare's, unless that is far too much.
bool buffer_reserve_from(Buffer *buffer, size_t count, Buffer *spare);

// As buffer_free, but the memory becomes the spare's, unless it is very large.
void buffer_free_to(Buffer *buffer, Buffer *spare);
