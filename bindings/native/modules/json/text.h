// Scanning the bytes of strings, for both directions.
#pragma once

#include <endian.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

// text_skip_plain, from a byte that is not ASCII.
const char *text_skip_plain_mixed(const char *at, const char *end);

// Whether an ASCII character can stand for itself in a JSON string. Works on vectors too.
#define TEXT_IS_PLAIN(c) (((c) >= ' ') & ((c) != '"') & ((c) != '\\'))

typedef signed char TextBlock __attribute__((vector_size(16)));

// The offset of the first byte that is not plain ASCII, or the block's size.
static inline size_t text_plain_in_block(const char *at) {
  TextBlock block;
  memcpy(&block, at, sizeof block);
#ifdef __SSE2__
  unsigned plain = _mm_movemask_epi8((__m128i)TEXT_IS_PLAIN(block));
  return plain == 0xFFFF ? sizeof block : (size_t)__builtin_ctz(~plain);
#else
  uint64_t stops[2];
  block = ~TEXT_IS_PLAIN(block);
  memcpy(stops, &block, sizeof stops);
  if (stops[0]) return __builtin_ctzll(le64toh(stops[0])) / 8;
  return stops[1] ? 8 + (size_t)__builtin_ctzll(le64toh(stops[1])) / 8 : sizeof block;
#endif
}

static inline const char *text_skip_plain_ascii(const char *at, const char *end) {
  for (; end - at >= (ptrdiff_t)sizeof(TextBlock); at += sizeof(TextBlock)) {
    size_t plain = text_plain_in_block(at);
    if (plain < sizeof(TextBlock)) return at + plain;
  }
  while (at < end && TEXT_IS_PLAIN((signed char)*at))
    at++;
  return at;
}

// The first byte that needs an escape, or begins bad UTF-8.
static inline const char *text_skip_plain(const char *at, const char *end) {
  at = text_skip_plain_ascii(at, end);
  return at < end && (signed char)*at < 0 ? text_skip_plain_mixed(at, end) : at;
}

enum { TEXT_COPY_SPARE = 64 };

// Copies from `at` up to `stop`. `out` needs TEXT_COPY_SPARE more bytes of room, as a copy of a
// fixed size takes no call.
static inline char *text_copy(char *out, const char *at, const char *stop, const char *end) {
  if (stop - at <= TEXT_COPY_SPARE && end - at >= TEXT_COPY_SPARE)
    memcpy(out, at, TEXT_COPY_SPARE);
  else
    memcpy(out, at, stop - at);
  return out + (stop - at);
}

// How many bytes at the start of `text` are UTF-8.
size_t text_valid_length(const char *text, size_t length);

// How many bytes of the bad UTF-8 at `at` one U+FFFD stands for.
size_t text_broken_length(const char *at, const char *end);

#define TEXT_REPLACEMENT "\xEF\xBF\xBD"

// Copies `text` with U+FFFD for each broken sequence, and returns the length, which is at most
// three times as much. With no `out`, it only measures.
size_t text_repair(char *out, const char *text, size_t length);
