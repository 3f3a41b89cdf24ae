// Frames give the same messages whether they come whole or in pieces, and any message that is
// written reads back as itself. The first byte is the pieces' size, and whether frames are masked.
#include <assert.h>

#include "native/modules/websocket/frames.h"

enum { MAX_MESSAGE = 1000 };

typedef struct {
  Buffer messages, controls; // written again, as masked frames
  int failure;
} Transcript;

static Span contents(const Buffer *buffer) {
  return (Span){buffer_front(buffer), buffer_length(buffer)};
}

static Transcript read_in_pieces(Span text, size_t piece, bool is_masked) {
  static const unsigned char MASK[] = {1, 2, 3, 4};
  FrameReader reader = {.max_message = MAX_MESSAGE, .expects_mask = is_masked};
  Transcript transcript = {0};
  Buffer input = {0};
  for (size_t at = 0; at < text.length; at += piece) {
    buffer_append(&input, text.bytes + at, text.length - at < piece ? text.length - at : piece);
    Span payload;
    for (FrameType type; (type = frames_read(&reader, &input, &payload));) {
      assert(payload.length <= LARGEST_CONTROL);
      frames_write(&transcript.controls, type, payload, MASK);
    }
    while (reader.ready) {
      FrameType type = frames_take_message(&reader, &payload);
      assert(payload.length <= MAX_MESSAGE && (type == FRAME_BINARY || frames_is_utf8(payload)));
      frames_write(&transcript.messages, type, payload, MASK);
    }
  }
  transcript.failure = reader.failure;
  buffer_free(&input);
  buffer_free(&reader.messages);
  return transcript;
}

int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  if (size < 2) return 0;
  Span text = {data + 1, size - 1};
  Transcript whole = read_in_pieces(text, size, data[0] & 1);
  Transcript split = read_in_pieces(text, (unsigned char)data[0] / 2 + 1, data[0] & 1);
  Transcript again = read_in_pieces(contents(&whole.messages), 7, true);
  assert(whole.failure == split.failure && !again.failure);
  assert(span_equals(contents(&whole.controls), contents(&split.controls)));
  assert(span_equals(contents(&whole.messages), contents(&split.messages)));
  assert(span_equals(contents(&whole.messages), contents(&again.messages)));
  Transcript *all[] = {&whole, &split, &again};
  for (size_t i = 0; i < 3; i++) {
    buffer_free(&all[i]->messages);
    buffer_free(&all[i]->controls);
  }
  return 0;
}
