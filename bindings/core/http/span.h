// Some bytes of a message, which stay where they are.
#pragma once

#include <stdbool.h>
#include <string.h>

typedef struct {
  const char *bytes;
  size_t length;
} Span;

#define SPAN(literal) ((Span){literal, sizeof(literal) - 1})

static inline Span span_between(const char *start, const char *end) {
  return (Span){start, (size_t)(end - start)};
}

static inline const char *span_end(Span span) {
  return span.bytes + span.length;
}

static inline bool span_equals(Span a, Span b) {
  return a.length == b.length && memcmp(a.bytes, b.bytes, a.length) == 0;
}

// The C library's would follow the locale.
static inline char ascii_lower(char c) {
  return (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
}

// Whether it is the word, in any case.
static inline bool span_is(Span span, Span lower_case_word) {
  if (span.length != lower_case_word.length) return false;
  for (size_t i = 0; i < span.length; i++)
    if (ascii_lower(span.bytes[i]) != lower_case_word.bytes[i]) return false;
  return true;
}

// Returns what comes before the first `separator`, and leaves in `*rest` what follows it. With no
// separator that is all of it, and `rest->bytes` becomes NULL.
static inline Span span_cut(Span *rest, char separator) {
  Span whole = *rest;
  const char *found = memchr(whole.bytes, separator, whole.length);
  *rest = found ? span_between(found + 1, span_end(whole)) : (Span){0};
  return found ? span_between(whole.bytes, found) : whole;
}
