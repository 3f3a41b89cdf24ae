// Builds one log event as text or JSON. No value can end the line or drive a terminal.
#pragma once

#include <stdbool.h>

#include "core/io/buffer.h"

typedef struct {
  const char *bytes;
  size_t length;
} LogText;

typedef struct {
  Buffer text;
  bool is_json;
} LogLine;

void log_use_json(bool is_json);

// `job.bytes` may be NULL.
LogLine log_begin(const char *level, LogText job, LogText message);

// A bare value is a number or a boolean, which JSON does not quote.
void log_add_field(LogLine *line, LogText name, LogText value, bool is_bare);

// Many lines, such as a traceback. As text they follow the event, indented; add them last.
void log_add_block(LogLine *line, const char *name, LogText block);

// Writes the line and frees it.
void log_end(LogLine *line);

// An event with a message and perhaps a traceback.
void log_event(const char *level, const char *message, const char *traceback);

// Appends the text with control characters and bytes that aren't UTF-8 as escapes.
void log_escape(Buffer *out, LogText text, bool as_json);
