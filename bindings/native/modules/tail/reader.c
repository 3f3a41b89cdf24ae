#include "native/modules/tail/reader.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PIECE = 64 << 10 };

static size_t smaller(uint64_t first, size_t second) {
  return first < second ? (size_t)first : second;
}

static bool make_room(Reader *reader) {
  size_t dropped = reader->start - smaller(reader->start, TAIL_SIZE);
  if (dropped) memmove(reader->bytes, reader->bytes + dropped, reader->end - dropped);
  reader->base += dropped;
  reader->start -= dropped;
  reader->scanned -= dropped;
  reader->end -= dropped;
  size_t needed = reader->end + PIECE;
  if (needed <= reader->capacity && needed > reader->capacity / 4) return true;
  char *bytes = realloc(reader->bytes, 2 * needed);
  if (!bytes) return false;
  reader->bytes = bytes;
  reader->capacity = 2 * needed;
  return true;
}

static bool identify(int fd, Identity *identity) {
  struct stat file;
  ssize_t count = pread(fd, identity->head, HEAD_SIZE, 0);
  if (count < 0 || fstat(fd, &file) < 0) return false;
  identity->head_size = (size_t)count;
  identity->inode = file.st_ino;
  identity->modified = (uint64_t)file.st_mtim.tv_sec * 1000000000 + (uint64_t)file.st_mtim.tv_nsec;
  return true;
}

static Fill compare(const Reader *reader, const char *known, size_t size, uint64_t offset) {
  char bytes[HEAD_SIZE];
  ssize_t count = pread(reader->fd, bytes, size, (off_t)offset);
  if (count < 0) return FILL_FAILED;
  return (size_t)count == size && memcmp(bytes, known, size) == 0 ? FILL_MORE : FILL_REWRITTEN;
}

// A writer that does not append leaves a hole where its file was truncated.
static void skip_hole(Reader *reader) {
  off_t data = lseek(reader->fd, 0, SEEK_DATA);
  if (data > 0) (void)reader_seek(reader, (uint64_t)data);
}

// The size alone would miss a file that was truncated and has grown again. What was known is
// checked after the read, so that no new bytes are taken for the sequel of old ones.
Fill reader_fill(Reader *reader) {
  if (reader->base + reader->end == 0) skip_hole(reader);
  if (!make_room(reader)) return FILL_FAILED;
  Identity next;
  char *end = reader->bytes + reader->end;
  uint64_t offset = reader->base + reader->end;
  ssize_t count = pread(reader->fd, end, PIECE, (off_t)offset);
  if (count < 0 || !identify(reader->fd, &next)) return FILL_FAILED;
  size_t known = smaller(offset, reader->file.head_size);
  if (next.head_size < known || memcmp(next.head, reader->file.head, known) != 0)
    return FILL_REWRITTEN;
  known = smaller(reader->end, TAIL_SIZE);
  Fill fill = compare(reader, end - known, known, offset - known);
  if (fill != FILL_MORE) return fill;
  if (count == 0) return FILL_END;
  // It was truncated between the first two reads, or while the file's start was being read.
  if (next.head_size < smaller(offset + (size_t)count, HEAD_SIZE)) return FILL_REWRITTEN;
  reader->file = next;
  reader->prefix_size = 0;
  reader->end += (size_t)count;
  while (reader->start < reader->end && reader->bytes[reader->start] == '\0' && !*reader->file.head)
    reader->scanned = ++reader->start;
  return FILL_MORE;
}

bool reader_seek(Reader *reader, uint64_t offset) {
  size_t known = smaller(offset, TAIL_SIZE);
  reader->start = reader->scanned = reader->end = 0;
  reader->base = reader->prefix_size = 0;
  if (!make_room(reader) || !identify(reader->fd, &reader->file)) return false;
  errno = 0;
  if (reader->file.head_size < smaller(offset, HEAD_SIZE) ||
      pread(reader->fd, reader->bytes, known, (off_t)(offset - known)) != (ssize_t)known)
    return false;
  reader->base = offset - known;
  reader->start = reader->scanned = reader->end = known;
  return true;
}

const char *reader_take_line(Reader *reader, size_t *length) {
  size_t unscanned = reader->end - reader->scanned;
  const char *last = unscanned ? memchr(reader->bytes + reader->scanned, '\n', unscanned) : NULL;
  if (!last) {
    reader->scanned = reader->end;
    return NULL;
  }
  const char *line = reader->bytes + reader->start;
  *length = (size_t)(last + 1 - line);
  reader->scanned = reader->start += *length;
  return line;
}

// Saved cursors hold its results, so it must never change.
static uint32_t fingerprint(const char *bytes, size_t count) {
  const uint64_t odd = 0x9E3779B97F4A7C15;
  uint64_t hash = count;
  for (; count >= sizeof hash; bytes += sizeof hash, count -= sizeof hash) {
    uint64_t word = 0;
    memcpy(&word, bytes, sizeof word);
    hash = (hash ^ word) * odd;
    hash ^= hash >> 32;
  }
  while (count--)
    hash = (hash ^ (unsigned char)*bytes++) * odd;
  return (uint32_t)(hash * odd >> 32);
}

static char *put_field(char *at, uint64_t number) {
  int digits = (67 - __builtin_clzll(number | 1)) / 4;
  for (int i = digits; i-- > 0; number >>= 4)
    at[i] = "0123456789abcdef"[number & 15];
  at[digits] = '-';
  return at + digits + 1;
}

size_t reader_cursor(Reader *reader, char text[CURSOR_SIZE]) {
  uint64_t offset = reader_offset(reader);
  size_t size = reader->prefix_size;
  if (size == 0) {
    char *at = put_field(put_field(reader->prefix, reader->file.inode), reader->file.modified);
    at = put_field(at, fingerprint(reader->file.head, smaller(offset, HEAD_SIZE)));
    size = (size_t)(at - reader->prefix);
    if (offset >= HEAD_SIZE) reader->prefix_size = size;
  }
  memcpy(text, reader->prefix, CURSOR_SIZE);
  size_t known = smaller(offset, TAIL_SIZE);
  uint32_t tail = fingerprint(reader->bytes + reader->start - known, known);
  return (size_t)(put_field(put_field(text + size, offset), tail) - 1 - text);
}

void reader_close(Reader *reader) {
  if (reader->fd >= 0) close(reader->fd);
  free(reader->bytes);
  *reader = (Reader){.fd = -1};
}
