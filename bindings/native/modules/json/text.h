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

// Whether a byte needs an escape or, if its type is signed, is not ASCII. Works on vectors too.
#define TEXT_IS_SPECIAL(c) (((c) < ' ') | ((c) == '"') | ((c) == '\\'))

typedef signed char TextBlock __attribute__((vector_size(16)));

static inline TextBlock text_block_at(const char *at) {
  TextBlock block;
  memcpy(&block, at, sizeof block);
  return block;
}

// The first place at which a comparison of blocks is true, or the size of a block.
static inline size_t text_first_true(TextBlock truths) {
#ifdef __SSE2__
  unsigned bits = _mm_movemask_epi8((__m128i)truths);
  return bits ? (size_t)__builtin_ctz(bits) : sizeof truths;
#else
  uint64_t halves[2];
  memcpy(halves, &truths, sizeof halves);
  if (halves[0]) return __builtin_ctzll(le64toh(halves[0])) / 8;
  return halves[1] ? 8 + (size_t)__builtin_ctzll(le64toh(halves[1])) / 8 : sizeof truths;
#endif
}

static inline const char *text_skip_plain_ascii(const char *at, const char *end) {
  for (; end - at >= (ptrdiff_t)sizeof(TextBlock); at += sizeof(TextBlock)) {
    size_t plain = text_first_true(TEXT_IS_SPECIAL(text_block_at(at)));
    if (plain < sizeof(TextBlock)) return at + plain;
  }
  while (at < end && !TEXT_IS_SPECIAL((signed char)*at))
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
