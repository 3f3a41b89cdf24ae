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

// Steps over plain characters one by one, until it reaches or passes `stop`.
static const char *skip_characters(const char *at, const char *stop, const char *end) {
  while (at < stop) {
    bool is_plain = !TEXT_IS_SPECIAL((signed char)*at);
    size_t length = 1;
    if ((signed char)*at < 0)
      length = sequence_length((const unsigned char *)at, end - at, &is_plain);
    if (!is_plain) break;
    at += length;
  }
  return at;
}

// Marks the bytes of a block that need an escape, or are wrong after the three before them.
static TextBlock find_stops(const char *at) {
  typedef unsigned char Bytes __attribute__((vector_size(sizeof(TextBlock))));
  Bytes byte = (Bytes)text_block_at(at), before = (Bytes)text_block_at(at - 1);
  TextBlock must_continue = (before >= 0xC0) | ((Bytes)text_block_at(at - 2) >= 0xE0) |
                            ((Bytes)text_block_at(at - 3) >= 0xF0);
  TextBlock bad_lead = ((byte & 0xFE) == 0xC0) | (byte > 0xF4);
  TextBlock out_of_range = ((before == 0xE0) & (byte < 0xA0)) | ((before == 0xED) & (byte > 0x9F)) |
                           ((before == 0xF0) & (byte < 0x90)) | ((before == 0xF4) & (byte > 0x8F));
  return TEXT_IS_SPECIAL(byte) | (must_continue ^ ((byte & 0xC0) == 0x80)) | bad_lead |
         out_of_range;
}

const char *text_skip_plain_mixed(const char *at, const char *end) {
  enum { LOOK_BACK = 3, BLOCK = sizeof(TextBlock) };
  if (end - at < LOOK_BACK + BLOCK) return skip_characters(at, end, end);
  const char *first_block = at + LOOK_BACK;
  at = skip_characters(at, first_block, end);
  if (at < first_block) return at;
  for (; end - at >= BLOCK; at += BLOCK) {
    size_t plain = text_first_true(find_stops(at));
    if (plain == BLOCK) continue;
    at += plain;
    break;
  }
  // That may be inside a character, so go on from the start of the last one.
  do
    at--;
  while ((*at & 0xC0) == 0x80);
  return skip_characters(at, end, end);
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
