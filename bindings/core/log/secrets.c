#include "core/log/secrets.h"

#include <ctype.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

// Among several lines, a shorter one is more likely a brace or the like.
enum { BUCKETS = 4096, SHORTEST_LINE = 8 };

typedef struct Secret {
  struct Secret *next;
  size_t length;
  char bytes[];
} Secret;

// By their first two bytes. The lists only grow, at the front, so other threads need no lock.
static Secret *_Atomic buckets[BUCKETS];
static atomic_bool has_any;

static Secret *_Atomic *bucket_for(const char *text, size_t length) {
  unsigned second = length > 1 ? (unsigned char)text[1] : 0;
  return &buckets[((unsigned char)text[0] * 61U + second) % BUCKETS];
}

static size_t longest_in(const Secret *secret, const char *text, size_t length) {
  size_t longest = 0;
  for (; secret; secret = secret->next)
    if (secret->length > longest && secret->length <= length &&
        memcmp(secret->bytes, text, secret->length) == 0)
      longest = secret->length;
  return longest;
}

// The length of the longest secret that the text starts with, or 0.
static size_t match(const char *text, size_t length) {
  size_t longest = longest_in(*bucket_for(text, length), text, length);
  return longest ? longest : longest_in(*bucket_for(text, 1), text, 1);
}

// A secret that was read from a file has a line end, which is not always shown with it.
static bool add_trimmed(const char *text, size_t length, size_t shortest) {
  for (; length > 0 && isspace((unsigned char)*text); length--)
    text++;
  while (length > 0 && isspace((unsigned char)text[length - 1]))
    length--;
  if (length < shortest || match(text, length) == length) return true;
  Secret *secret = malloc(sizeof *secret + length);
  if (!secret) return false;
  secret->length = length;
  memcpy(secret->bytes, text, length);
  Secret *_Atomic *bucket = bucket_for(text, length);
  do
    secret->next = *bucket;
  while (!atomic_compare_exchange_weak(bucket, &secret->next, secret));
  has_any = true;
  return true;
}

bool secrets_add(const char *text, size_t length) {
  if (!add_trimmed(text, length, 1)) return false;
  for (size_t at = 0; at < length;) {
    const char *newline = memchr(text + at, '\n', length - at);
    size_t line_length = newline ? (size_t)(newline - text) - at : length - at;
    if (!add_trimmed(text + at, line_length, SHORTEST_LINE)) return false;
    at += line_length + 1;
  }
  return true;
}

// Secrets that overlap get one mask, so that no part of either shows.
bool secrets_mask(const char *text, size_t length, Buffer *masked) {
  static const char MASK[] = "***";
  if (!has_any) return false;
  size_t done = 0; // all before this is copied or masked
  for (size_t at = 0; at < length; at++) {
    size_t found = match(text + at, length - at);
    if (!found || at + found <= done) continue;
    if (at >= done) {
      buffer_append(masked, text + done, at - done);
      buffer_append(masked, MASK, sizeof MASK - 1);
    }
    done = at + found;
  }
  if (done) buffer_append(masked, text + done, length - done);
  return done > 0;
}
