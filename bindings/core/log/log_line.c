#include "core/log/log_line.h"

#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "core/log/log_sink.h"
#include "core/log/secrets.h"

static bool logs_json;

void log_use_json(bool is_json) {
  logs_json = is_json;
}

static LogText text_of(const char *string) {
  return (LogText){string, strlen(string)};
}

static void add(Buffer *out, const char *string) {
  buffer_append(out, string, strlen(string));
}

// The length of the UTF-8 character at `at`, or 0 if there is none.
static size_t decode(const unsigned char *at, size_t left, uint32_t *code) {
  static const uint32_t LOWEST[] = {0, 0, 0x80, 0x800, 0x10000};
  *code = at[0];
  if (at[0] < 0x80) return 1;
  size_t length = at[0] >= 0xF0 ? 4 : at[0] >= 0xE0 ? 3 : 2;
  if (at[0] < 0xC0 || at[0] > 0xF4 || length > left) return 0;
  *code &= 0x7FU >> length;
  for (size_t i = 1; i < length; i++) {
    if ((at[i] & 0xC0) != 0x80) return 0;
    *code = *code << 6 | (at[i] & 0x3FU);
  }
  bool is_surrogate = *code >= 0xD800 && *code <= 0xDFFF;
  return *code < LOWEST[length] || *code > 0x10FFFF || is_surrogate ? 0 : length;
}

static bool is_harmless(uint32_t code, bool as_json) {
  if (code < 0x7F)
    return as_json ? code >= ' ' && code != '"' && code != '\\' : code >= ' ' || code == '\t';
  bool breaks_or_reorders =
      (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
  return code >= 0xA0 && !breaks_or_reorders;
}

static void add_escape(Buffer *out, uint32_t code, bool is_character, bool as_json) {
  static const char SPECIAL[] = "\n\r\t\"\\";
  const char *special = code > 0 && code < 0x80 ? strchr(SPECIAL, (int)code) : NULL;
  char escape[16];
  if (special)
    (void)snprintf(escape, sizeof escape, "\\%c", "nrt\"\\"[special - SPECIAL]);
  else if (as_json || code > 0xFF)
    (void)snprintf(escape, sizeof escape, "\\u%04x", is_character ? code : 0xFFFD);
  else
    (void)snprintf(escape, sizeof escape, "\\x%02x", code);
  add(out, escape);
}

void log_escape(Buffer *out, LogText text, bool as_json) {
  const unsigned char *bytes = (const unsigned char *)text.bytes;
  size_t copied = 0;
  for (size_t at = 0; at < text.length;) {
    uint32_t code;
    size_t length = decode(bytes + at, text.length - at, &code);
    if (length && is_harmless(code, as_json)) {
      at += length;
      continue;
    }
    buffer_append(out, bytes + copied, at - copied);
    add_escape(out, length ? code : bytes[at], length > 0, as_json);
    at += length ? length : 1;
    copied = at;
  }
  buffer_append(out, bytes + copied, text.length - copied);
}

static const char *timestamp(void) {
  static _Thread_local char stamp[32];
  static _Thread_local time_t stamped;
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  if (now.tv_sec == stamped) return stamp;
  stamped = now.tv_sec;
  struct tm local;
  size_t length = strftime(stamp, sizeof stamp - 1, "%FT%T%z", localtime_r(&now.tv_sec, &local));
  memmove(stamp + length - 1, stamp + length - 2, 3);
  stamp[length - 2] = ':';
  return stamp;
}

static void add_value(LogLine *line, LogText text, bool as_json) {
  Buffer masked = {0};
  if (secrets_mask(text.bytes, text.length, &masked))
    text = (LogText){buffer_front(&masked), buffer_length(&masked)};
  log_escape(&line->text, text, as_json);
  buffer_free(&masked);
}

static void add_quoted(LogLine *line, LogText text) {
  add(&line->text, "\"");
  add_value(line, text, true);
  add(&line->text, "\"");
}

static bool is_one_word(LogText text) {
  for (size_t i = 0; i < text.length; i++)
    if (text.bytes[i] <= ' ' || text.bytes[i] == '"' || text.bytes[i] == 0x7F) return false;
  return text.length > 0;
}

void log_add_field(LogLine *line, LogText name, LogText value, bool is_bare) {
  add(&line->text, line->is_json ? ",\"" : " ");
  add_value(line, name, line->is_json);
  add(&line->text, line->is_json ? "\":" : "=");
  Buffer masked = {0};
  if (is_bare && secrets_mask(value.bytes, value.length, &masked)) is_bare = false;
  buffer_free(&masked);
  if (is_bare || (!line->is_json && is_one_word(value)))
    add_value(line, value, false);
  else
    add_quoted(line, value);
}

LogLine log_begin(const char *level, LogText job, LogText message) {
  LogLine line = {.is_json = logs_json};
  buffer_reserve(&line.text, message.length + 256);
  add(&line.text, line.is_json ? "{\"time\":\"" : "");
  add(&line.text, timestamp());
  add(&line.text, line.is_json ? "\"" : " ");
  if (line.is_json) {
    log_add_field(&line, text_of("level"), text_of(level), false);
    if (job.bytes) log_add_field(&line, text_of("job"), job, false);
    log_add_field(&line, text_of("message"), message, false);
    return line;
  }
  add(&line.text, level);
  add(&line.text, job.bytes ? " [" : " ");
  if (job.bytes) {
    add_value(&line, job, false);
    add(&line.text, "] ");
  }
  add_value(&line, message, false);
  return line;
}

void log_add_block(LogLine *line, const char *name, LogText block) {
  if (line->is_json) {
    log_add_field(line, text_of(name), block, false);
    return;
  }
  for (const char *at = block.bytes, *end = at + block.length; at < end;) {
    const char *line_end = memchr(at, '\n', (size_t)(end - at));
    if (!line_end) line_end = end;
    add(&line->text, "\n  ");
    add_value(line, (LogText){at, (size_t)(line_end - at)}, false);
    at = line_end + 1;
  }
}

static size_t finish(LogLine *line) {
  add(&line->text, line->is_json ? "}\n" : "\n");
  size_t dropped = log_sink_write(buffer_front(&line->text), buffer_length(&line->text));
  buffer_free(&line->text);
  return dropped;
}

void log_end(LogLine *line) {
  size_t dropped = finish(line);
  if (!dropped) return;
  char message[96];
  (void)snprintf(message, sizeof message, "%zu log lines were dropped: nobody read them", dropped);
  LogLine report = log_begin("warn", (LogText){0}, text_of(message));
  finish(&report);
}

void log_event(const char *level, const char *message, const char *traceback) {
  LogLine line = log_begin(level, (LogText){0}, text_of(message));
  if (traceback) log_add_block(&line, "traceback", text_of(traceback));
  log_end(&line);
}
