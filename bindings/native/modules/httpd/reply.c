// Turns what a handler returns into a reply. Files and functions go back to server.lua.
#include <errno.h>

#include "native/modules/httpd/httpd.h"

enum { FIRST_OUTPUT_SIZE = 1024, LARGEST_SHARE = 1 << 20 };

// What `respond` has on its stack. The fields are in the order of FIELDS.
enum { AT_EXCHANGE = 1, AT_RESULT, AT_STATUS, AT_HEADERS, AT_BODY, AT_JSON, AT_FILE, AT_ROOT };
static const Span FIELDS[] = {{"status", 6}, {"headers", 7}, {"body", 4},
                              {"json", 4},   {"file", 4},    {"root", 4}};

static const char PLAIN_TEXT[] = "text/plain; charset=utf-8";

void reply_append(Exchange *exchange, Span bytes) {
  Buffer *output = &exchange->stream->output;
  if (exchange_is_broken(exchange)) return;
  if ((!output->bytes && !buffer_reserve(output, FIRST_OUTPUT_SIZE)) ||
      !buffer_append(output, bytes.bytes, bytes.length))
    exchange->stream->write_error = ENOMEM;
}

void reply_end(Exchange *exchange) {
  exchange->reply = REPLY_ENDED;
  if (!exchange->stream->is_closed) api->stream_cork(exchange->site->loop, exchange->stream);
}

void reply_refuse(lua_State *L, Exchange *exchange, int status, const char *problem) {
  Span text = {problem, strlen(problem)};
  exchange->keeps_alive = false;
  reply_head_write(L, exchange, status, 0, PLAIN_TEXT, text.length + 1);
  if (exchange->has_reply_body) {
    reply_append(exchange, text);
    reply_append(exchange, SPAN("\n"));
  }
  reply_end(exchange);
}

int reply_send_rest(lua_State *L, Fiber *fiber, Exchange *exchange, SendPart send, WaitStep next) {
  Stream *stream = exchange->stream;
  uint64_t share_end = exchange->offset + LARGEST_SHARE;
  while (exchange->offset < exchange->end && !exchange_is_broken(exchange)) {
    api->stream_flush(fiber->loop, stream);
    if (stream->write_error) break;
    uint64_t left = exchange->end - exchange->offset;
    bool must_wait = stream->is_flushing || exchange->offset >= share_end;
    ssize_t sent =
        must_wait ? -EAGAIN : send(L, exchange, left < LARGEST_SHARE ? left : LARGEST_SHARE);
    if (sent == -EAGAIN) return api->stream_await_room(L, fiber, stream, next);
    if (sent < 0) stream->write_error = (int)-sent;
    if (sent > 0) exchange->offset += (uint64_t)sent;
  }
  reply_end(exchange);
  return 0;
}

static ssize_t send_part_of_text(lua_State *L, Exchange *exchange, size_t length) {
  return api->endpoint_write(&exchange->stream->endpoint,
                             lua_tostring(L, AT_RESULT) + exchange->offset, length);
}

static int send_long_text(lua_State *L, Loop *loop, Fiber *fiber) {
  (void)loop;
  return reply_send_rest(L, fiber, exchange_at(L, AT_EXCHANGE), send_part_of_text, send_long_text);
}

// The text is at AT_RESULT. A long one is sent from where it is.
static int send_text(lua_State *L, Exchange *exchange, int status, int headers, const char *type) {
  Span text = span_at(L, AT_RESULT);
  reply_head_write(L, exchange, status, headers, text.bytes ? type : NULL, text.length);
  if (exchange->has_reply_body && text.length > STREAM_MOST_CORKED) {
    exchange->offset = 0;
    exchange->end = text.length;
    return api->wait_perform(L, exchange->site->loop, send_long_text);
  }
  if (exchange->has_reply_body) reply_append(exchange, text);
  reply_end(exchange);
  return 0;
}

// Pops a value into the place of the field whose name is below it.
static void place_field(lua_State *L) {
  Span name = lua_type(L, -2) == LUA_TSTRING ? span_at(L, -2) : SPAN("");
  for (int at = AT_STATUS; at <= AT_ROOT; at++) {
    if (!span_equals(name, FIELDS[at - AT_STATUS])) continue;
    lua_replace(L, at);
    return;
  }
  luaL_error(L, "the reply has an unknown field '%s' (to send a table, return { json = ... })",
             luaL_tolstring(L, -2, NULL));
}

static void check_type(lua_State *L, int at, bool is_right, const char *wanted) {
  if (!is_right)
    luaL_error(L, "the reply's '%s' must be %s, got %s", FIELDS[at - AT_STATUS].bytes, wanted,
               luaL_typename(L, at));
}

static int check_status(lua_State *L, int fallback) {
  if (lua_isnil(L, AT_STATUS)) return fallback;
  lua_Integer status = lua_type(L, AT_STATUS) == LUA_TNUMBER ? lua_tointeger(L, AT_STATUS) : 0;
  if (status < 200 || status > 599)
    luaL_error(L, "the reply's 'status' must be a number from 200 to 599");
  return (int)status;
}

static int send_table(lua_State *L, Exchange *exchange) {
  lua_settop(L, AT_ROOT + 1);
  while (lua_next(L, AT_RESULT))
    place_field(L);
  int status = check_status(L, 200);
  int headers = lua_isnil(L, AT_HEADERS) ? 0 : AT_HEADERS;
  int body = lua_type(L, AT_BODY);
  bool has_json = !lua_isnil(L, AT_JSON);
  bool has_file = !lua_isnil(L, AT_FILE);
  check_type(L, AT_HEADERS, !headers || lua_istable(L, headers), "a table");
  check_type(L, AT_BODY, body == LUA_TNIL || body == LUA_TSTRING || body == LUA_TFUNCTION,
             "text or a function");
  check_type(L, AT_FILE, !has_file || lua_type(L, AT_FILE) == LUA_TSTRING, "a path");
  check_type(L, AT_ROOT, lua_isnil(L, AT_ROOT) || (has_file && lua_type(L, AT_ROOT) == LUA_TSTRING),
             "the folder of its 'file'");
  if ((body != LUA_TNIL) + has_json + has_file > 1)
    return luaL_error(L, "the reply can have only one of 'body', 'json' and 'file'");
  if (has_file || body == LUA_TFUNCTION) {
    lua_settop(L, AT_RESULT);
    return 1;
  }
  if (has_json) {
    lua_pushvalue(L, lua_upvalueindex(UP_ENCODE));
    lua_pushvalue(L, AT_JSON);
    lua_call(L, 1, 1);
  }
  lua_copy(L, has_json ? -1 : AT_BODY, AT_RESULT);
  return send_text(L, exchange, status, headers, has_json ? "application/json" : PLAIN_TEXT);
}

// respond(exchange, what the handler returned...) -> the reply, if it has a file or a function
static int l_respond(lua_State *L) {
  Exchange *exchange = exchange_at(L, AT_EXCHANGE);
  if (exchange->reply == REPLY_STREAMED || exchange->reply == REPLY_EVENTS)
    reply_stream_end(exchange);
  exchange_end_upgrade(L, exchange, "returned");
  if (exchange->reply != REPLY_NONE) return 0;
  int type = lua_type(L, AT_RESULT);
  if (type == LUA_TNIL && lua_toboolean(L, AT_RESULT + 1))
    return luaL_error(L, "the handler returned nil, %s", luaL_tolstring(L, AT_RESULT + 1, NULL));
  lua_settop(L, AT_RESULT);
  if (type == LUA_TTABLE) return send_table(L, exchange);
  if (type == LUA_TSTRING || type == LUA_TNUMBER) return send_text(L, exchange, 200, 0, PLAIN_TEXT);
  if (type == LUA_TNIL || type == LUA_TNONE) return send_text(L, exchange, 204, 0, NULL);
  return luaL_error(L, "a handler must return text or a table, got %s", lua_typename(L, type));
}

// abandon(exchange) -> the request, whether it can still have another reply
// A reply that has begun gets no end, so that the client can tell that it is not whole.
static int l_abandon(lua_State *L) {
  Exchange *exchange = exchange_at(L, AT_EXCHANGE);
  exchange_end_upgrade(L, exchange, "failed");
  lua_getiuservalue(L, AT_EXCHANGE, EXCHANGE_REQUEST);
  bool can_reply = exchange->reply == REPLY_NONE && exchange->request;
  if (!can_reply && exchange->reply != REPLY_UPGRADED) exchange->reply = REPLY_SIZED;
  lua_pushboolean(L, can_reply);
  return 2;
}

const luaL_Reg REPLY_FUNCTIONS[] = {{"respond", l_respond}, {"abandon", l_abandon}, {NULL, NULL}};
