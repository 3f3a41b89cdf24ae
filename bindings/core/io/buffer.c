#include "core/io/buffer.h"

#include <stdlib.h>
#include <string.h>

bool buffer_reserve(Buffer *buffer, size_t count) {
  size_t length = buffer_length(buffer);
  // Moving no more than was consumed keeps the cost of a byte constant.
  if (buffer->start > 0 && buffer->start >= length) {
    memcpy(buffer->bytes, buffer->bytes + buffer->start, length);
    buffer->start = 0;
    buffer->end = length;
  }
  if (buffer->capacity - buffer->end >= count) return true;
  size_t capacity = buffer->end + (count > buffer->end ? count : buffer->end);
  char *bytes = realloc(buffer->bytes, capacity);
  if (!bytes) return false;
  buffer->bytes = bytes;
  buffer->capacity = capacity;
  return true;
}

bool buffer_append(Buffer *buffer, const void *bytes, size_t count) {
  if (count == 0) return true;
  if (buffer->capacity - buffer->end < count && !buffer_reserve(buffer, count)) return false;
  memcpy(buffer->bytes + buffer->end, bytes, count);
  buffer->end += count;
  return true;
}

void buffer_free(Buffer *buffer) {
  free(buffer->bytes);
  *buffer = (Buffer){0};
}

bool buffer_reserve_from(Buffer *buffer, size_t count, Buffer *spare) {
  if (buffer->capacity == 0 && spare->capacity <= 4 * count) {
    *buffer = *spare;
    *spare = (Buffer){0};
  }
  return buffer_reserve(buffer, count);
}

void buffer_free_to(Buffer *buffer, Buffer *spare) {
  enum { LARGEST_SPARE = 512 << 10 };
  if (!buffer->bytes) return;
  if (buffer->capacity > LARGEST_SPARE) {
    buffer_free(buffer);
    return;
  }
  free(spare->bytes);
  *spare = (Buffer){.bytes = buffer->bytes, .capacity = buffer->capacity};
  *buffer = (Buffer){0};
}
