// Reads one HTTP/1.x request as its bytes arrive.
//
// llhttp parses. What it lets through differs between its versions and builds, so whatever would
// let two readers disagree on where a request ends is checked here as well.
#pragma once

#include <llhttp.h>

#include "core/http/span.h"
#include "core/io/buffer.h"

typedef struct {
  size_t start, length;
} HeadPart;

// What a head says. Its parts are counted from its first byte.
typedef struct {
  size_t length;
  HeadPart target, path, query, fields;
  uint8_t method;
  bool is_version_1_0, keeps_alive, expects_continue;
} Head;

typedef struct {
  llhttp_t parser;
  size_t max_head, max_body;
  size_t parsed; // how much of the head llhttp has seen
  Head head;     // its length is 0 until it is whole
  bool is_complete;

  Buffer body;
  bool discards_body;
  size_t body_length;
  const char *framing;   // where the bytes that llhttp has not given to the body begin
  size_t framing_length; // of those, since the body last grew
  bool follows_cr;

  int status; // to refuse the request with, or 0
  const char *problem;
} Message;

// Starts the next request. Before the first, zero the Message and set its limits.
void message_begin(Message *message);

// `input` is all that has arrived, from the head's first byte. True once the head is whole and
// good.
bool message_read_head(Message *message, Span input);

// `input` follows what was taken before. Returns how much of it belongs to this request.
size_t message_read_body(Message *message, Span input);

// Returns false.
bool message_refuse(Message *message, int status, const char *problem);

static inline Span head_part(const char *head, HeadPart part) {
  return (Span){head + part.start, part.length};
}

// Takes the next field off a head's `fields`. False after the last.
bool head_next_field(Span *fields, Span *name, Span *value);
