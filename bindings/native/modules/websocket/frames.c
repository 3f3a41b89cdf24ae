#include "native/modules/websocket/frames.h"

#include "native/modules/json/text.h"

enum { IS_LAST = 0x80, RESERVED_BITS = 0x70, TYPE_BITS = 0x0F, IS_CONTROL = 0x08 };
enum { IS_MASKED = 0x80, LENGTH_BITS = 0x7F, LENGTH_IN_2 = 126, LENGTH_IN_8 = 127 };
enum { LONGEST_HEAD = 2 + 8 + MASK_SIZE };

typedef struct {
  size_t length;
  FrameType type;
} MessageHead;

typedef struct {
  size_t size;
  uint64_t length;
  FrameType type;
  bool is_last;
  unsigned char mask[MASK_SIZE];
} FrameHead;

bool frames_is_utf8(Span text) {
  return text_valid_length(text.bytes, text.length) == text.length;
}

bool frames_is_close_code(int64_t code) {
  return (code >= 1000 && code <= 1003) || (code >= 1007 && code <= 1014) ||
         (code >= 3000 && code <= 4999);
}

int frames_close_code(Span payload) {
  const unsigned char *bytes = (const unsigned char *)payload.bytes;
  return payload.length >= 2 ? bytes[0] << 8 | bytes[1] : CLOSE_NO_CODE;
}

// `into` may be where the text is.
static void copy_masked(char *into, Span text, const unsigned char mask[MASK_SIZE]) {
  typedef uint32_t Block __attribute__((vector_size(16)));
  uint32_t word;
  memcpy(&word, mask, MASK_SIZE);
  size_t at = 0;
  for (Block block; text.length - at >= sizeof block; at += sizeof block) {
    memcpy(&block, text.bytes + at, sizeof block);
    block ^= word;
    memcpy(into + at, &block, sizeof block);
  }
  for (; at < text.length; at++)
    into[at] = (char)(text.bytes[at] ^ mask[at % MASK_SIZE]);
}

static bool fail(FrameReader *reader, int code, const char *problem) {
  reader->failure = code;
  reader->problem = problem;
  return false;
}

static size_t arrived_length(const FrameReader *reader) {
  return reader->type ? buffer_length(&reader->messages) - reader->ready - sizeof(MessageHead) : 0;
}

static const char *check_head(const FrameReader *reader, const FrameHead *head) {
  if (head->type > FRAME_PONG || (head->type > FRAME_BINARY && head->type < FRAME_CLOSE))
    return "a frame has an unknown type";
  if (head->type & IS_CONTROL)
    return head->is_last && head->length <= LARGEST_CONTROL
               ? NULL
               : "a control frame is fragmented or too long";
  if (head->length >> 63) return "a frame's length is negative";
  if (head->type && reader->type) return "a message began inside another";
  return head->type || reader->type ? NULL : "a fragment continues no message";
}

// False if it is not all there, or is bad.
static bool read_head(FrameReader *reader, const Buffer *input, FrameHead *head) {
  const unsigned char *bytes = (const unsigned char *)buffer_front(input);
  if (buffer_length(input) < 2) return false;
  if (bytes[0] & RESERVED_BITS) return fail(reader, CLOSE_PROTOCOL_ERROR, "a reserved bit is set");
  if ((bool)(bytes[1] & IS_MASKED) != reader->expects_mask)
    return fail(reader, CLOSE_PROTOCOL_ERROR, "a client's frames must be masked, and no others");
  int length = bytes[1] & LENGTH_BITS;
  size_t length_size = length == LENGTH_IN_8 ? 8 : length == LENGTH_IN_2 ? 2 : 0;
  *head = (FrameHead){.size = 2 + length_size + (reader->expects_mask ? MASK_SIZE : 0),
                      .length = length_size ? 0 : (uint64_t)length,
                      .type = bytes[0] & TYPE_BITS,
                      .is_last = bytes[0] & IS_LAST};
  if (buffer_length(input) < head->size) return false;
  for (size_t i = 0; i < length_size; i++)
    head->length = head->length << 8 | bytes[2 + i];
  if (reader->expects_mask) memcpy(head->mask, bytes + 2 + length_size, MASK_SIZE);
  const char *problem = check_head(reader, head);
  return !problem || fail(reader, CLOSE_PROTOCOL_ERROR, problem);
}

static bool begin_frame(FrameReader *reader, const FrameHead *head, size_t at_hand) {
  if (head->length > reader->max_message - arrived_length(reader))
    return fail(reader, CLOSE_TOO_LARGE, "a message is too large");
  if (head->type) {
    // Only for what has come, as a length costs the peer nothing to claim.
    size_t room = sizeof(MessageHead) + (head->length < at_hand ? head->length : at_hand);
    if (!buffer_reserve(&reader->messages, room))
      return fail(reader, CLOSE_FAILED, "not enough memory");
    reader->messages.end += sizeof(MessageHead);
    reader->type = head->type;
  }
  reader->left = head->length;
  reader->is_in_frame = true;
  reader->is_last_frame = head->is_last;
  memcpy(reader->mask, head->mask, MASK_SIZE);
  return true;
}

static bool end_message(FrameReader *reader) {
  MessageHead head = {arrived_length(reader), reader->type};
  char *start = buffer_front(&reader->messages) + reader->ready;
  if (head.type == FRAME_TEXT && !frames_is_utf8((Span){start + sizeof head, head.length}))
    return fail(reader, CLOSE_BAD_TEXT, "a text message is not UTF-8");
  memcpy(start, &head, sizeof head);
  reader->ready = buffer_length(&reader->messages);
  reader->type = FRAME_NONE;
  return true;
}

// True once the frame is whole and good.
static bool read_payload(FrameReader *reader, Buffer *input) {
  Buffer *messages = &reader->messages;
  size_t count = buffer_length(input) < reader->left ? buffer_length(input) : (size_t)reader->left;
  if (!buffer_reserve(messages, count)) return fail(reader, CLOSE_FAILED, "not enough memory");
  copy_masked(messages->bytes + messages->end, (Span){buffer_front(input), count}, reader->mask);
  messages->end += count;
  buffer_consume(input, count);
  reader->left -= count;
  reader->is_in_frame = reader->left > 0;
  if (!reader->is_in_frame) return !reader->is_last_frame || end_message(reader);
  unsigned char mask[MASK_SIZE];
  for (size_t i = 0; i < MASK_SIZE; i++)
    mask[i] = reader->mask[(count + i) % MASK_SIZE];
  memcpy(reader->mask, mask, MASK_SIZE);
  return false;
}

static bool check_close(FrameReader *reader, Span payload) {
  if (payload.length == 0) return true;
  if (!frames_is_close_code(frames_close_code(payload)))
    return fail(reader, CLOSE_PROTOCOL_ERROR, "a close frame has a bad code");
  return frames_is_utf8((Span){payload.bytes + 2, payload.length - 2}) ||
         fail(reader, CLOSE_BAD_TEXT, "a close frame's reason is not UTF-8");
}

static FrameType read_control(FrameReader *reader, Buffer *input, const FrameHead *head,
                              Span *payload) {
  if (buffer_length(input) < head->size + head->length) return FRAME_NONE;
  char *bytes = buffer_front(input) + head->size;
  *payload = (Span){bytes, (size_t)head->length};
  copy_masked(bytes, *payload, head->mask);
  buffer_consume(input, head->size + payload->length);
  return head->type != FRAME_CLOSE || check_close(reader, *payload) ? head->type : FRAME_NONE;
}

FrameType frames_read(FrameReader *reader, Buffer *input, Span *payload) {
  while (!reader->failure) {
    if (!reader->is_in_frame) {
      FrameHead head;
      if (!read_head(reader, input, &head)) break;
      if (head.type & IS_CONTROL) return read_control(reader, input, &head, payload);
      buffer_consume(input, head.size);
      if (!begin_frame(reader, &head, buffer_length(input))) break;
    }
    if (!read_payload(reader, input)) break;
  }
  return FRAME_NONE;
}

FrameType frames_take_message(FrameReader *reader, Span *message) {
  MessageHead head;
  memcpy(&head, buffer_front(&reader->messages), sizeof head);
  *message = (Span){buffer_front(&reader->messages) + sizeof head, head.length};
  buffer_consume(&reader->messages, sizeof head + head.length);
  reader->ready -= sizeof head + head.length;
  return head.type;
}

bool frames_write(Buffer *output, FrameType type, Span payload, const unsigned char *mask) {
  if (!buffer_reserve(output, LONGEST_HEAD + payload.length)) return false;
  char *at = output->bytes + output->end;
  uint64_t length = payload.length;
  int length_size = length > UINT16_MAX ? 8 : length >= LENGTH_IN_2 ? 2 : 0;
  int short_length = length_size == 8 ? LENGTH_IN_8 : length_size ? LENGTH_IN_2 : (int)length;
  *at++ = (char)(IS_LAST | type);
  *at++ = (char)((mask ? IS_MASKED : 0) | short_length);
  while (length_size-- > 0)
    *at++ = (char)(length >> 8 * length_size);
  if (mask) {
    at = mempcpy(at, mask, MASK_SIZE);
    copy_masked(at, payload, mask);
  } else {
    memcpy(at, payload.bytes, payload.length);
  }
  output->end = (size_t)(at - output->bytes) + payload.length;
  return true;
}
