#include "core/http/message.h"

#include "core/http/url.h"

bool message_refuse(Message *message, int status, const char *problem) {
  if (message->status) return false;
  message->status = status;
  message->problem = problem;
  return false;
}

static bool refuse_as_parser_does(Message *message) {
  const char *reason = llhttp_get_error_reason(&message->parser);
  return message_refuse(message, 400, reason ? reason : "the request is malformed");
}

static int pause_parser(llhttp_t *parser) {
  (void)parser;
  return HPE_PAUSED;
}

static const char BARE_LINE_END[] = "a line must end in CR LF";
static const char BODY_TOO_LARGE[] = "the body is too large";

// Checks chunk sizes, their extensions and trailers, up to `end`.
static bool check_framing(Message *message, const char *end) {
  for (; message->framing < end; message->framing++) {
    char byte = *message->framing;
    if ((byte == '\n') != message->follows_cr) return message_refuse(message, 400, BARE_LINE_END);
    message->follows_cr = byte == '\r';
    if (++message->framing_length > message->max_head)
      return message_refuse(message, 431, "a chunk's extensions or the trailers are too large");
  }
  return true;
}

static int take_body(llhttp_t *parser, const char *bytes, size_t length) {
  Message *message = parser->data;
  if (!check_framing(message, bytes)) return -1;
  message->framing = bytes + length;
  if (length > 0) message->framing_length = 0;
  message->body_length += length;
  if (message->body_length > message->max_body)
    message_refuse(message, 413, BODY_TOO_LARGE);
  else if (!message->discards_body && !buffer_append(&message->body, bytes, length))
    message_refuse(message, 503, "not enough memory");
  return message->status ? -1 : 0;
}

static const llhttp_settings_t SETTINGS = {
    .on_headers_complete = pause_parser, .on_body = take_body, .on_message_complete = pause_parser};

void message_begin(Message *message) {
  llhttp_init(&message->parser, HTTP_REQUEST, &SETTINGS);
  message->parser.data = message;
  message->parsed = message->body_length = message->framing_length = 0;
  message->head = (Head){0};
  message->is_complete = message->discards_body = message->follows_cr = false;
  message->status = 0;
  if (message->body.bytes) buffer_free(&message->body);
}

// False unless it ends in CR LF, and has neither anywhere else.
static inline bool take_line(Span *rest, Span *line) {
  *line = span_cut(rest, '\n');
  if (!rest->bytes || line->length == 0) return false;
  line->length--;
  return memchr(line->bytes, '\r', line->length + 1) == span_end(*line);
}

static bool is_blank(char c) {
  return c == ' ' || c == '\t';
}

static Span trim(Span text) {
  while (text.length > 0 && is_blank(text.bytes[0]))
    text = span_between(text.bytes + 1, span_end(text));
  while (text.length > 0 && is_blank(text.bytes[text.length - 1]))
    text.length--;
  return text;
}

bool head_next_field(Span *fields, Span *name, Span *value) {
  if (!take_line(fields, value) || value->length == 0) return false;
  *name = span_cut(value, ':');
  *value = trim(*value);
  return true;
}

static HeadPart part_of(const char *head, Span span) {
  return (HeadPart){(size_t)(span.bytes - head), span.length};
}

static bool read_request_line(Message *message, Span line) {
  Head *head = &message->head;
  const char *start = line.bytes;
  span_cut(&line, ' ');
  Span target = line.bytes ? span_cut(&line, ' ') : line;
  head->is_version_1_0 = span_equals(line, SPAN("HTTP/1.0"));
  if (!head->is_version_1_0 && !span_equals(line, SPAN("HTTP/1.1")))
    return message_refuse(message, 400, "the first line must be METHOD TARGET HTTP/1.1");
  Span path, query;
  const char *problem = url_split(target, &path, &query);
  if (problem) return message_refuse(message, 400, problem);
  head->target = part_of(start, target);
  head->path = part_of(start, path);
  head->query = part_of(start, query);
  return true;
}

enum { MOST_FIELDS = 1000 };

typedef struct {
  int all, hosts, lengths, encodings;
} FieldCounts;

static bool read_field(Message *message, Span value, FieldCounts *counts) {
  Span name = span_cut(&value, ':');
  if (!value.bytes || name.length == 0 || is_blank(name.bytes[0]) || is_blank(span_end(name)[-1]))
    return message_refuse(message, 400, "a header must be NAME: VALUE, on one line");
  if (++counts->all > MOST_FIELDS)
    return message_refuse(message, 431, "there are too many headers");
  counts->hosts += span_is(name, SPAN("host"));
  counts->lengths += span_is(name, SPAN("content-length"));
  if (span_is(name, SPAN("transfer-encoding"))) {
    counts->encodings++;
    if (!span_is(trim(value), SPAN("chunked")) || message->head.is_version_1_0 ||
        !(message->parser.flags & F_CHUNKED))
      return message_refuse(message, 400, "the only Transfer-Encoding is HTTP/1.1's chunked");
  } else if (span_is(name, SPAN("expect")) && !message->head.is_version_1_0) {
    message->head.expects_continue = span_is(trim(value), SPAN("100-continue"));
    if (!message->head.expects_continue)
      return message_refuse(message, 417, "the only Expect is 100-continue");
  }
  return true;
}

static bool read_lines(Message *message, Span rest) {
  const char *start = rest.bytes;
  Span line;
  if (!take_line(&rest, &line)) return message_refuse(message, 400, BARE_LINE_END);
  if (!read_request_line(message, line)) return false;
  message->head.fields = part_of(start, rest);
  FieldCounts counts = {0};
  do {
    if (!take_line(&rest, &line)) return message_refuse(message, 400, BARE_LINE_END);
    if (line.length > 0 && !read_field(message, line, &counts)) return false;
  } while (line.length > 0);
  if (rest.length > 0) return message_refuse(message, 400, "the head goes on after its end");
  if (counts.hosts > 1 || (counts.hosts == 0 && !message->head.is_version_1_0))
    return message_refuse(message, 400, "there must be one Host");
  if (counts.lengths + counts.encodings > 1)
    return message_refuse(message, 400, "the body's length is given twice");
  message->is_complete = counts.encodings == 0 && message->parser.content_length == 0;
  return true;
}

bool message_read_head(Message *message, Span input) {
  llhttp_t *parser = &message->parser;
  size_t length = input.length < message->max_head ? input.length : message->max_head;
  llhttp_errno_t result =
      llhttp_execute(parser, input.bytes + message->parsed, length - message->parsed);
  message->parsed = length;
  if (result == HPE_OK && length < message->max_head) return false;
  if (result == HPE_OK && !memchr(input.bytes, '\n', length))
    return message_refuse(message, 414, "the target is too long");
  if (result == HPE_OK) return message_refuse(message, 431, "the headers are too large");
  if (result != HPE_PAUSED) return refuse_as_parser_does(message);

  Span head = span_between(input.bytes, llhttp_get_error_pos(parser));
  if (!read_lines(message, head)) return false;
  if (parser->content_length > message->max_body)
    return message_refuse(message, 413, BODY_TOO_LARGE);
  message->head.length = head.length;
  message->head.method = parser->method;
  message->head.keeps_alive = llhttp_should_keep_alive(parser) && parser->method != HTTP_CONNECT;
  llhttp_resume(parser);
  return true;
}

size_t message_read_body(Message *message, Span input) {
  if (message->is_complete || message->status || input.length == 0) return 0;
  llhttp_t *parser = &message->parser;
  message->framing = input.bytes;
  llhttp_errno_t result = llhttp_execute(parser, input.bytes, input.length);
  if (result != HPE_OK && result != HPE_PAUSED) return refuse_as_parser_does(message);
  const char *end = result == HPE_PAUSED ? llhttp_get_error_pos(parser) : span_end(input);
  if (!check_framing(message, end)) return 0;
  message->is_complete = result == HPE_PAUSED;
  return (size_t)(end - input.bytes);
}
