#include "text.h"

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

const char *text_skip_plain_mixed(const char *at, const char *end) {
  while (at < end) {
    uint32_t bytes = 0;
    if (end - at >= (ptrdiff_t)sizeof bytes) memcpy(&bytes, at, sizeof bytes);
    bytes = le32toh(bytes);
    // After most leads, the second byte may be any continuation.
    unsigned char lead = (unsigned char)*at;
    if ((bytes & 0xC0E0) == 0x80C0 && lead >= 0xC2) {
      at += 2;
    } else if ((bytes & 0xC0C0F0) == 0x8080E0 && lead != 0xE0 && lead != 0xED) {
      at += 3;
    } else if (lead < 0x80) {
      if (!TEXT_IS_PLAIN(lead)) break;
      at = bytes & 0x80808080 ? at + 1 : text_skip_plain_ascii(at, end);
    } else {
      bool valid;
      size_t length = sequence_length((const unsigned char *)at, end - at, &valid);
      if (!valid) break;
      at += length;
    }
  }
  return at;
}

size_t text_valid_length(const char *text, size_t length) {
  const char *at = text, *end = text + length;
  while ((at = text_skip_plain(at, end)) < end && (signed char)*at >= 0)
    at++;
  return at - text;
}

size_t text_broken_length(const char *at, const char *end) {
  bool valid;
  return sequence_length((const unsigned char *)at, end - at, &valid);
}

size_t text_repair(char *out, const char *text, size_t length) {
  const size_t mark = sizeof TEXT_REPLACEMENT - 1;
  size_t size = 0;
  for (const char *end = text + length;; size += mark) {
    size_t valid = text_valid_length(text, end - text);
    if (out) memcpy(out + size, text, valid);
    size += valid;
    text += valid;
    if (text == end) return size;
    if (out) memcpy(out + size, TEXT_REPLACEMENT, mark);
    text += text_broken_length(text, end);
  }
}
