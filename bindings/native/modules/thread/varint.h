// Integers in few bytes: zigzag, then seven bits a byte, lowest first.
#pragma once

#include <lua.h>
#include <stdint.h>

enum { MAX_VARINT = 10 };

static inline char *varint_put(char *next, lua_Integer value) {
  uint64_t bits = (uint64_t)value << 1 ^ (value < 0 ? UINT64_MAX : 0);
  for (; bits >= 0x80; bits >>= 7)
    *next++ = (char)(bits | 0x80);
  *next++ = (char)bits;
  return next;
}

// NULL if it does not end before `end`.
static inline const char *varint_take(const char *next, const char *end, lua_Integer *value) {
  uint64_t bits = 0;
  for (int shift = 0; next < end && shift < 64; shift += 7) {
    uint8_t byte = *next++;
    bits |= (uint64_t)(byte & 0x7f) << shift;
    if (byte >= 0x80) continue;
    *value = (lua_Integer)(bits >> 1 ^ (bits & 1 ? UINT64_MAX : 0));
    return next;
  }
  return NULL;
}
