// The keys that a text has had lately. Records repeat theirs, and to copy a string on Lua's stack
// is several times quicker than to make it again.
#pragma once

#include "text.h"

#include <lauxlib.h>
#include <limits.h>

enum { KEY_HASH_BITS = 6, KEY_HASHES = 1 << KEY_HASH_BITS };

// It has the latest key of each hash, so keys that collide cost no more than a failed comparison.
typedef struct {
  int first_index;                   // of the strings, on the stack
  unsigned char lengths[KEY_HASHES]; // 0 for none
  const char *texts[KEY_HASHES];     // in the text
} KeyCache;

// The key is between its quotes, so this may look at an empty one too.
static inline unsigned key_hash(const char *key, size_t length) {
  const unsigned char *bytes = (const unsigned char *)key, *end = bytes + length;
  uint32_t sample = bytes[0] | bytes[length / 2] << 8 | end[-1] << 16 | (uint32_t)length << 24;
  return sample * 0x9E3779B1U >> (32 - KEY_HASH_BITS);
}

// Pushes the places for the strings.
static inline KeyCache *key_cache_open(lua_State *L, KeyCache *cache) {
  luaL_checkstack(L, KEY_HASHES + LUA_MINSTACK, "json.decode");
  cache->first_index = lua_gettop(L) + 1;
  lua_settop(L, cache->first_index + KEY_HASHES - 1);
  memset(cache->lengths, 0, sizeof cache->lengths);
  return cache;
}

// `earlier` comes before `key` in the text that has this `end`.
static inline bool key_equals(const char *earlier, const char *key, size_t length,
                              const char *end) {
  if (length > sizeof(TextBlock) || end - key < (ptrdiff_t)sizeof(TextBlock))
    return memcmp(earlier, key, length) == 0;
  return text_first_true(text_block_at(earlier) != text_block_at(key)) >= length;
}

static inline void key_cache_push(lua_State *L, KeyCache *cache, unsigned hash, const char *key,
                                  size_t length, const char *end) {
  int index = cache->first_index + (int)hash;
  if (length > 0 && cache->lengths[hash] == length &&
      key_equals(cache->texts[hash], key, length, end)) {
    lua_pushvalue(L, index);
    return;
  }
  lua_pushlstring(L, key, length);
  if (length > UCHAR_MAX) return;
  lua_copy(L, -1, index);
  cache->lengths[hash] = (unsigned char)length;
  cache->texts[hash] = key;
}
