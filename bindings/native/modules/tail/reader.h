// Reads whole lines from a file that grows, and notices when what it has read is no longer there.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// A place in a file is known by the file's first bytes and by those just before the place.
enum { HEAD_SIZE = 1024, TAIL_SIZE = 64, CURSOR_SIZE = 5 * 17 };

typedef struct {
  uint64_t inode, modified; // in nanoseconds
  char head[HEAD_SIZE];
  size_t head_size;
} Identity;

typedef struct {
  int fd;
  Identity file; // as of the last read
  char *bytes;   // the TAIL_SIZE bytes before `start` are kept too
  size_t start, scanned, end, capacity;
  uint64_t base;            // the offset in the file of bytes[0]
  char prefix[CURSOR_SIZE]; // what cursors past the head begin with, until the next read
  size_t prefix_size;
} Reader;

typedef enum { FILL_MORE, FILL_END, FILL_REWRITTEN, FILL_FAILED } Fill;

static inline uint64_t reader_offset(const Reader *reader) {
  return reader->base + reader->start;
}

// Reads one more piece. FILL_FAILED sets errno.
Fill reader_fill(Reader *reader);

// False if the file is shorter, or with errno set, cannot be read.
bool reader_seek(Reader *reader, uint64_t offset);

// The next whole line that was read, with its end, or NULL.
const char *reader_take_line(Reader *reader, size_t *length);

// Writes "inode-modified-head-offset-tail" in hexadecimal, and returns its length.
size_t reader_cursor(Reader *reader, char text[CURSOR_SIZE]);

// Harmless twice.
void reader_close(Reader *reader);
