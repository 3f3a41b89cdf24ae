// A request is read alike whether it comes whole or in pieces. One that is taken has a head of
// clean lines, a path that cannot climb, and a body within the limit. The first byte is the pieces'
// size.
#include <assert.h>
#include <stdlib.h>

#include "core/http/message.h"
#include "core/http/router.h"
#include "core/http/url.h"

enum { MAX_HEAD = 512, MAX_BODY = 256 };

// Returns how much it took. Each piece is in memory of its own size, so that ASan sees its edges.
static size_t read_in_pieces(Message *message, Span text, size_t piece) {
  *message = (Message){.max_head = MAX_HEAD, .max_body = MAX_BODY};
  message_begin(message);
  size_t taken = 0;
  for (size_t end = 0; end < text.length && !message->status && !message->is_complete;) {
    end = text.length - end < piece ? text.length : end + piece;
    char *copy = malloc(end);
    assert(copy);
    memcpy(copy, text.bytes, end);
    if (!taken && message_read_head(message, (Span){copy, end})) taken = message->head.length;
    if (taken) taken += message_read_body(message, (Span){copy + taken, end - taken});
    free(copy);
  }
  return taken;
}

static void check_fields(Span fields) {
  for (Span name, value; head_next_field(&fields, &name, &value);) {
    assert(name.length > 0 && !memchr(name.bytes, ' ', name.length));
    for (const char *at = name.bytes; at < span_end(value); at++)
      assert(*at != '\r' && *at != '\n' && *at != '\0');
  }
  assert(fields.length == 0);
}

static void check_path(Span path, int method) {
  static Router router;
  static const Span PATTERNS[] = {{"/", 1}, {"/a/:b", 5}, {"/:a/b/:c", 8}, {"/a/*b", 5}};
  for (int i = 0, is_new = !router.root; is_new && i < 4; i++)
    router_add(&router, i % 2 ? ANY_METHOD : HTTP_GET, PATTERNS[i], i + 1);
  char plain[MAX_HEAD + 2];
  size_t length = url_decode(path, false, plain);
  assert(length > 0 && !memchr(plain, '\0', length) && url_equals(path, (Span){plain, length}));
  plain[length++] = '/';
  assert(!memmem(plain, length, "/../", 4));
  RouteMatch match;
  router_match(&router, method, path, &match);
  for (int i = 0; i < match.parameter_count; i++)
    assert(match.parameters[i].bytes > path.bytes &&
           span_end(match.parameters[i]) <= span_end(path));
}

static Span body_of(const Message *message) {
  return (Span){buffer_front(&message->body), buffer_length(&message->body)};
}

int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  if (size < 2) return 0;
  Span text = {data + 1, size - 1};
  Message whole;
  Message split;
  size_t taken = read_in_pieces(&whole, text, text.length);
  size_t taken_in_pieces = read_in_pieces(&split, text, (unsigned char)data[0] + 1);
  bool is_good = whole.is_complete && !whole.status;
  assert(is_good == (split.is_complete && !split.status));
  if (is_good) {
    assert(taken == taken_in_pieces && span_equals(body_of(&whole), body_of(&split)));
    assert(whole.head.keeps_alive == split.head.keeps_alive && body_of(&whole).length <= MAX_BODY);
    check_fields(head_part(text.bytes, whole.head.fields));
    check_path(head_part(text.bytes, whole.head.path), whole.head.method);
  }
  buffer_free(&whole.body);
  buffer_free(&split.body);
  return 0;
}
