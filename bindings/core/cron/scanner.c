#include "core/cron/scanner.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

// Not <ctype.h>, whose answers change with a script's locale.
static bool is_blank(char c) {
  return c == ' ' || (c >= '\t' && c <= '\r');
}

bool scan_char(struct scanner *text, char lower_case) {
  if (scan_done(text)) return false;
  char c = *text->at;
  if ((c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c) != lower_case) return false;
  text->at++;
  return true;
}

bool scan_word(struct scanner *text, const char *lower_case) {
  struct scanner ahead = *text;
  for (; *lower_case; lower_case++)
    if (!scan_char(&ahead, *lower_case)) return false;
  *text = ahead;
  return true;
}

bool scan_blanks(struct scanner *text) {
  const char *start = text->at;
  while (!scan_done(text) && is_blank(*text->at))
    text->at++;
  return text->at != start;
}

int scan_digits(struct scanner *text, int most, int *value) {
  int count = 0;
  *value = 0;
  for (; count < most && !scan_done(text) && *text->at >= '0' && *text->at <= '9'; count++)
    *value = *value * 10 + (*text->at++ - '0');
  return count;
}

struct scanner scan_token(struct scanner *text) {
  scan_blanks(text);
  const char *start = text->at;
  while (!scan_done(text) && !is_blank(*text->at))
    text->at++;
  return (struct scanner){start, text->at};
}

struct excerpt excerpt_of(struct scanner text) {
  struct excerpt excerpt = {""};
  char *out = excerpt.text;
  const char *full = out + sizeof excerpt.text - sizeof "\\xff...";
  for (; !scan_done(&text) && out <= full; text.at++) {
    unsigned char c = (unsigned char)*text.at;
    out += snprintf(out, sizeof "\\xff", c >= ' ' && c <= '~' ? "%c" : "\\x%02x", c);
  }
  if (!scan_done(&text)) memcpy(out, "...", sizeof "...");
  return excerpt;
}

bool problem_set(struct problem *problem, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(problem->message, sizeof problem->message, format, arguments);
  va_end(arguments);
  return false;
}
