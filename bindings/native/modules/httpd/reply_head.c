// Writes the head of a reply.
#include <stdio.h>
#include <time.h>

#include "native/modules/httpd/httpd.h"

// What the handler's headers have said.
typedef struct {
  bool has_type, has_date, closes;
} Given;

static const char *reason_of(int status) {
  static const struct {
    int status;
    const char *reason;
  } REASONS[] = {{200, "OK"},
                 {101, "Switching Protocols"},
                 {201, "Created"},
                 {202, "Accepted"},
                 {204, "No Content"},
                 {206, "Partial Content"},
                 {301, "Moved Permanently"},
                 {302, "Found"},
                 {303, "See Other"},
                 {304, "Not Modified"},
                 {307, "Temporary Redirect"},
                 {308, "Permanent Redirect"},
                 {400, "Bad Request"},
                 {401, "Unauthorized"},
                 {403, "Forbidden"},
                 {404, "Not Found"},
                 {405, "Method Not Allowed"},
                 {408, "Request Timeout"},
                 {409, "Conflict"},
                 {410, "Gone"},
                 {412, "Precondition Failed"},
                 {413, "Content Too Large"},
                 {414, "URI Too Long"},
                 {415, "Unsupported Media Type"},
                 {416, "Range Not Satisfiable"},
                 {417, "Expectation Failed"},
                 {422, "Unprocessable Content"},
                 {426, "Upgrade Required"},
                 {429, "Too Many Requests"},
                 {431, "Request Header Fields Too Large"},
                 {500, "Internal Server Error"},
                 {501, "Not Implemented"},
                 {502, "Bad Gateway"},
                 {503, "Service Unavailable"},
                 {504, "Gateway Timeout"}};
  for (size_t i = 0; i < sizeof REASONS / sizeof *REASONS; i++)
    if (REASONS[i].status == status) return REASONS[i].reason;
  return "";
}

enum { DATE_LENGTH = sizeof "Sun, 06 Nov 1994 08:49:37 GMT" - 1, DATE_SIZE = 64 };

// strftime would follow the locale.
static void format_date(time_t time, char text[DATE_SIZE]) {
  struct tm date = {0};
  gmtime_r(&time, &date);
  (void)snprintf(text, DATE_SIZE, "%.3s, %02d %.3s %04d %02d:%02d:%02d GMT",
                 &"SunMonTueWedThuFriSat"[3 * date.tm_wday], date.tm_mday,
                 &"JanFebMarAprMayJunJulAugSepOctNovDec"[3 * date.tm_mon], date.tm_year + 1900,
                 date.tm_hour, date.tm_min, date.tm_sec);
}

void reply_head_push_date(lua_State *L, time_t time) {
  char text[DATE_SIZE];
  format_date(time, text);
  lua_pushstring(L, text);
}

static Span date_now(void) {
  static _Thread_local struct {
    time_t time;
    char text[DATE_SIZE];
  } latest;
  time_t now = time(NULL);
  if (now != latest.time) format_date(now, latest.text);
  latest.time = now;
  return (Span){latest.text, DATE_LENGTH};
}

static inline void add(lua_State *L, Buffer *head, Span text) {
  if (head->capacity - head->end < text.length && !buffer_reserve(head, text.length + 256))
    api->raise_out_of_memory(L);
  memcpy(head->bytes + head->end, text.bytes, text.length);
  head->end += text.length;
}

static inline void add_text(lua_State *L, Buffer *head, const char *text) {
  add(L, head, (Span){text, strlen(text)});
}

static void add_number(lua_State *L, Buffer *head, uint64_t number) {
  char digits[20];
  char *first = digits + sizeof digits;
  do
    *--first = (char)('0' + number % 10);
  while (number /= 10);
  add(L, head, span_between(first, digits + sizeof digits));
}

static bool is_token(Span name) {
  for (size_t i = 0; i < name.length; i++) {
    char c = ascii_lower(name.bytes[i]);
    bool is_plain = (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '-';
    if (!is_plain && (!c || !strchr("!#$%&'*+.^_`|~", c))) return false;
  }
  return name.length > 0;
}

// Pops the value.
static void add_field(lua_State *L, Buffer *head, Span name, Given *given) {
  int type = lua_type(L, -1);
  if (type != LUA_TSTRING && type != LUA_TNUMBER)
    luaL_error(L, "header '%s' must be text, a number or a list, got %s", name.bytes,
               lua_typename(L, type));
  Span value = span_at(L, -1);
  for (size_t i = 0; i < value.length; i++) {
    unsigned char c = (unsigned char)value.bytes[i];
    if ((c < ' ' && c != '\t') || c == 0x7F)
      luaL_error(L, "header '%s' has a line break or another control character", name.bytes);
  }
  bool closes = span_is(name, SPAN("connection")) && span_is(value, SPAN("close"));
  given->closes |= closes;
  given->has_type |= span_is(name, SPAN("content-type"));
  given->has_date |= span_is(name, SPAN("date"));
  // Where the reply ends is ours to say.
  if (!closes && !span_is(name, SPAN("content-length")) &&
      !span_is(name, SPAN("transfer-encoding"))) {
    add(L, head, name);
    add(L, head, SPAN(": "));
    add(L, head, value);
    add(L, head, SPAN("\r\n"));
  }
  lua_pop(L, 1);
}

static void add_fields(lua_State *L, Buffer *head, int headers, Given *given) {
  for (lua_pushnil(L); lua_next(L, headers);) {
    if (lua_type(L, -2) != LUA_TSTRING || !is_token(span_at(L, -2)))
      luaL_error(L, "a header's name must be letters, digits and '-', with no space or line break");
    Span name = span_at(L, -2);
    if (!lua_istable(L, -1)) {
      add_field(L, head, name, given);
      continue;
    }
    for (lua_Integer i = 1; lua_rawgeti(L, -1, i) != LUA_TNIL; i++)
      add_field(L, head, name, given);
    lua_pop(L, 2);
  }
}

// A client that waits to be asked for its body will never send it now, or may do so at any time.
static bool can_keep_alive(const Exchange *exchange) {
  const Message *message = &exchange->message;
  return exchange->keeps_alive && !exchange->site->has_stopped && !message->status &&
         (message->is_complete || !message->head.expects_continue);
}

static void add_framing(lua_State *L, Exchange *exchange, int status, uint64_t length) {
  Buffer *head = &exchange->reply_head;
  bool is_version_1_0 = exchange->message.head.is_version_1_0;
  bool has_length = status >= 200 && status != 204 && status != 304;
  exchange->has_reply_body = has_length && exchange->message.head.method != HTTP_HEAD;
  exchange->is_chunked = has_length && length == UNKNOWN_LENGTH && !is_version_1_0;
  if (exchange->is_chunked) {
    add(L, head, SPAN("Transfer-Encoding: chunked\r\n"));
  } else if (has_length && length == UNKNOWN_LENGTH) {
    exchange->keeps_alive = false;
  } else if (has_length) {
    add(L, head, SPAN("Content-Length: "));
    add_number(L, head, length);
    add(L, head, SPAN("\r\n"));
  }
  if (!exchange->keeps_alive && status >= 200)
    add(L, head, SPAN("Connection: close\r\n"));
  else if (is_version_1_0)
    add(L, head, SPAN("Connection: keep-alive\r\n"));
}

void reply_head_write(lua_State *L, Exchange *exchange, int status, int headers, const char *type,
                      uint64_t length) {
  Buffer *head = &exchange->reply_head;
  head->end = 0;
  add(L, head, SPAN("HTTP/1.1 "));
  add_number(L, head, (uint64_t)status);
  add(L, head, SPAN(" "));
  add_text(L, head, reason_of(status));
  add(L, head, SPAN("\r\n"));
  Given given = {0};
  if (headers) add_fields(L, head, headers, &given);
  if (type && !given.has_type) {
    add(L, head, SPAN("Content-Type: "));
    add_text(L, head, type);
    add(L, head, SPAN("\r\n"));
  }
  if (!given.has_date) {
    add(L, head, SPAN("Date: "));
    add(L, head, date_now());
    add(L, head, SPAN("\r\n"));
  }
  exchange->keeps_alive = can_keep_alive(exchange) && !given.closes;
  add_framing(L, exchange, status, length);
  add(L, head, SPAN("\r\n"));
  reply_append(exchange, (Span){head->bytes, head->end});
  exchange->reply = REPLY_SIZED;
}
