// RFC 6455's frames: reads them into messages as their bytes arrive, and writes them.
#pragma once

#include <stdint.h>

#include "core/http/span.h"
#include "core/io/buffer.h"

typedef enum {
  FRAME_NONE = 0, // on the wire, a message's later fragments
  FRAME_TEXT = 1,
  FRAME_BINARY = 2,
  FRAME_CLOSE = 8,
  FRAME_PING = 9,
  FRAME_PONG = 10
} FrameType;

enum {
  CLOSE_NORMAL = 1000,
  CLOSE_GOING_AWAY = 1001,
  CLOSE_PROTOCOL_ERROR = 1002,
  CLOSE_NO_CODE = 1005,
  CLOSE_ABNORMAL = 1006,
  CLOSE_BAD_TEXT = 1007,
  CLOSE_TOO_LARGE = 1009,
  CLOSE_FAILED = 1011
};

enum { LARGEST_CONTROL = 125, MASK_SIZE = 4 };

// All zeros, but for the first two fields, is a new one.
typedef struct {
  size_t max_message;
  bool expects_mask;

  Buffer messages; // whole ones, and then the one that is arriving; each after its type and length
  size_t ready;    // how many of those bytes belong to whole ones
  FrameType type;  // of the one that is arriving
  uint64_t left;   // of the frame that is arriving
  bool is_in_frame, is_last_frame;
  unsigned char mask[MASK_SIZE]; // turned to fit the next byte

  int failure; // the code to close with, or 0
  const char *problem;
} FrameReader;

// Takes frames out of `input` until it needs more, fails, or comes to a control frame. It returns
// that frame's type, and its payload lasts until `input` next changes.
FrameType frames_read(FrameReader *reader, Buffer *input, Span *payload);

// Takes the oldest whole message, of which there must be one. It lasts until the next read.
FrameType frames_take_message(FrameReader *reader, Span *message);

// Adds a whole frame, with a mask unless that is NULL. False when memory has run out.
bool frames_write(Buffer *output, FrameType type, Span payload, const unsigned char *mask);

// Whether a close frame may carry the code.
bool frames_is_close_code(int64_t code);

// Of a close frame that frames_read has returned.
int frames_close_code(Span payload);

bool frames_is_utf8(Span text);
