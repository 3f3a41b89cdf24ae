#include "json.h"

#include <stdint.h>
#include <string.h>

// The length of the first sequence or, if it is broken, of the part that could have begun one.
static size_t sequence_length(const unsigned char *text, size_t available, bool *valid) {
  unsigned char lead = text[0];
  *valid = lead < 0x80;
  if (lead < 0xC2 || lead > 0xF4) return 1;
  size_t needed = 2 + (lead >= 0xE0) + (lead >= 0xF0), length = 1;
  // The second byte's range rules out overlong forms, surrogates and all past U+10FFFF.
  unsigned char least = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  unsigned char most = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  for (; length < needed && length < available; length++, least = 0x80, most = 0xBF)
    if (text[length] < least || text[length] > most) break;
  *valid = length == needed;
  return length;
}

static size_t ascii_length(const char *text, size_t length) {
  size_t at = 0;
  for (uint64_t word; at + sizeof word <= length; at += sizeof word) {
    memcpy(&word, text + at, sizeof word);
    if (word & 0x8080808080808080) break;
  }
  while (at < length && (unsigned char)text[at] < 0x80)
    at++;
  return at;
}

size_t utf8_valid_length(const char *text, size_t length) {
  for (size_t at = 0, step; (at += ascii_length(text + at, length - at)) < length; at += step) {
    bool valid;
    step = sequence_length((const unsigned char *)text + at, length - at, &valid);
    if (!valid) return at;
  }
  return length;
}

const char *utf8_push_repaired(lua_State *L, const char *text, size_t *length) {
  luaL_Buffer buffer;
  luaL_buffinit(L, &buffer);
  for (size_t at = 0, step; at < *length; at += step) {
    bool valid;
    step = sequence_length((const unsigned char *)text + at, *length - at, &valid);
    if (valid)
      luaL_addlstring(&buffer, text + at, step);
    else
      luaL_addstring(&buffer, "\xEF\xBF\xBD");
  }
  luaL_pushresult(&buffer);
  return lua_tolstring(L, -1, length);
}
