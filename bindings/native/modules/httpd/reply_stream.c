// Replies that go on for as long as their handler runs: streamed bodies, events and upgrades.
#include <errno.h>
#include <stdio.h>

#include "native/modules/httpd/httpd.h"

// Proxies close a connection that is silent for a minute or so.
static const Nanos HEARTBEAT = 15 * SECOND;

// A client that has ended its output has most likely left, but may still be reading. A write tells
// which, so a streamed body goes on for as long as it writes this often.
static const Nanos AFTER_PEER_ENDED = SECOND;

static bool is_streaming(const Exchange *exchange) {
  return exchange && (exchange->reply == REPLY_STREAMED || exchange->reply == REPLY_EVENTS);
}

static void append_size(Exchange *exchange, size_t length) {
  char line[24];
  if (exchange->is_chunked)
    reply_append(exchange, (Span){line, (size_t)snprintf(line, sizeof line, "%zx\r\n", length)});
}

static void append_chunk_end(Exchange *exchange) {
  if (exchange->is_chunked) reply_append(exchange, SPAN("\r\n"));
}

static void give_up_on_peer(Exchange *exchange) {
  if (!exchange->stream->write_error) exchange->stream->write_error = EPIPE;
  api->wait_cancel(exchange->site->loop, exchange->fiber);
  api->wait_wake_all(exchange->site->loop, &exchange->stream->writers);
}

static void on_silence(Loop *loop, Deadline *deadline);

// Watches for the client's leaving, and for silence.
static void keep_watch(Exchange *exchange) {
  Connection *connection = exchange->connection;
  bool has_room = buffer_length(&exchange->stream->input) < exchange->site->max_head;
  api->fd_want(&connection->listener, has_room && !exchange->has_peer_ended ? FD_READ : 0);
  if (exchange->has_peer_ended || exchange->reply == REPLY_EVENTS)
    api->deadline_start(exchange->site->loop, &connection->deadline,
                        exchange->has_peer_ended ? AFTER_PEER_ENDED : HEARTBEAT, on_silence);
}

static void on_silence(Loop *loop, Deadline *deadline) {
  Exchange *exchange = CONTAINER(deadline, Connection, deadline)->exchange;
  if (!is_streaming(exchange)) return;
  Stream *stream = exchange->stream;
  if (exchange_is_broken(exchange) || (exchange->has_peer_ended && !stream->is_flushing)) {
    give_up_on_peer(exchange);
    return;
  }
  if (!stream->is_flushing) {
    append_size(exchange, SPAN(":\n\n").length);
    reply_append(exchange, SPAN(":\n\n"));
    append_chunk_end(exchange);
    api->stream_flush(loop, stream);
  }
  keep_watch(exchange);
}

void reply_stream_on_input(Exchange *exchange) {
  api->fd_want(&exchange->connection->listener, 0);
  if (!is_streaming(exchange)) return;
  ssize_t count = api->stream_fill(exchange->stream);
  exchange->has_peer_ended = count == 0;
  if ((count < 0 && count != -EAGAIN) || exchange_is_broken(exchange) ||
      (count == 0 && exchange->reply == REPLY_EVENTS))
    give_up_on_peer(exchange);
  else
    keep_watch(exchange);
  api->wait_wake_all(exchange->site->loop, &exchange->stream->readers);
}

void reply_stream_end(Exchange *exchange) {
  if (exchange->has_reply_body) {
    append_size(exchange, 0);
    append_chunk_end(exchange);
  }
  if (exchange->connection) {
    api->fd_want(&exchange->connection->listener, 0);
    deadline_stop(&exchange->connection->deadline);
  }
  reply_end(exchange);
}

static Exchange *check_unanswered(lua_State *L) {
  Exchange *exchange = request_check(L, 1)->exchange;
  if (!exchange || exchange->reply != REPLY_NONE)
    luaL_error(L, "the request has been answered already");
  return exchange;
}

// There can be many such connections, most of them quiet.
static void shrink_input(Stream *stream) {
  enum { READ_SIZE = 1024 };
  stream->read_size = READ_SIZE;
  if (buffer_length(&stream->input) == 0) buffer_free(&stream->input);
}

// begin_stream(request, status, headers, type, is_events) -> whether a body is to follow
static int l_begin_stream(lua_State *L) {
  Exchange *exchange = check_unanswered(L);
  Loop *loop = exchange->site->loop;
  bool is_events = lua_toboolean(L, 5);
  lua_pushvalue(L, 1);
  api->boundary_enter_for(L, loop, exchange->request);
  exchange->keeps_alive &= !is_events;
  reply_head_write(L, exchange, (int)luaL_checkinteger(L, 2), lua_istable(L, 3) ? 3 : 0,
                   lua_tostring(L, 4), UNKNOWN_LENGTH);
  exchange->reply = is_events ? REPLY_EVENTS : REPLY_STREAMED;
  api->stream_cork(loop, exchange->stream);
  shrink_input(exchange->stream);
  keep_watch(exchange);
  if (is_events && (!exchange->has_reply_body || exchange->site->has_stopped))
    api->wait_cancel(loop, exchange->fiber);
  lua_pushboolean(L, exchange->has_reply_body);
  return 1;
}

static void append_piece(lua_State *L, Exchange *exchange) {
  int top = lua_gettop(L);
  size_t length = 0;
  for (int i = 2; i <= top; i++)
    length += lua_rawlen(L, i);
  if (length == 0 || !exchange->has_reply_body) return; // an empty chunk would end the body
  append_size(exchange, length);
  for (int i = 2; i <= top; i++)
    reply_append(exchange, span_at(L, i));
  append_chunk_end(exchange);
}

// It waits before it adds anything, so a piece is sent whole or not at all.
static int write_piece(lua_State *L, Loop *loop, Fiber *fiber) {
  const Request *request = lua_touserdata(L, 1);
  Exchange *exchange = request->exchange;
  if (!is_streaming(exchange))
    return api->boundary_push_failure(L, loop, request, "the reply has ended", EPIPE);
  Stream *stream = exchange->stream;
  if (!api->stream_has_room(loop, stream) && !stream->write_error)
    return api->stream_await_room(L, fiber, stream, write_piece);
  if (exchange_is_broken(exchange)) {
    give_up_on_peer(exchange);
    return api->boundary_push_failure(L, loop, request, "write", stream->write_error);
  }
  append_piece(L, exchange);
  api->stream_cork(loop, stream);
  keep_watch(exchange);
  lua_pushboolean(L, true);
  return 1;
}

// write(request, text...) -> true | nil, message, code
static int l_write(lua_State *L) {
  const Request *request = request_check(L, 1);
  for (int i = 2; i <= lua_gettop(L); i++)
    luaL_checkstring(L, i);
  Exchange *exchange = request->exchange;
  return api->stream_perform_send(L, loop_of(L), is_streaming(exchange) ? exchange->stream : NULL,
                                  write_piece);
}

// end_stream(request), before its handler has returned
static int l_end_stream(lua_State *L) {
  Exchange *exchange = request_check(L, 1)->exchange;
  if (is_streaming(exchange)) reply_stream_end(exchange);
  return 0;
}

// upgrade(request, headers, on_end) -> the stream | nil, if the request has a body
// on_end gets "returned", "failed" or "cancelled" as the handler ends, and must not wait.
static int l_upgrade(lua_State *L) {
  Exchange *exchange = check_unanswered(L);
  const Message *message = &exchange->message;
  if (!message->is_complete || message->body_length || message->head.is_version_1_0) return 0;
  Stream *stream = exchange->stream;
  reply_head_write(L, exchange, 101, 2, NULL, 0);
  exchange->reply = REPLY_UPGRADED;
  stream->is_retiring = exchange->site->has_stopped;
  api->stream_cork(stream->loop, stream);
  shrink_input(stream);
  buffer_free(&exchange->reply_head);
  anchor_push(&stream->loop->anchors, exchange->self, L);
  lua_pushvalue(L, 3);
  lua_setiuservalue(L, -2, EXCHANGE_ON_END);
  lua_getiuservalue(L, -1, EXCHANGE_STREAM);
  return 1;
}

const luaL_Reg REPLY_STREAM_FUNCTIONS[] = {{"begin_stream", l_begin_stream},
                                           {"write", l_write},
                                           {"end_stream", l_end_stream},
                                           {"upgrade", l_upgrade},
                                           {NULL, NULL}};
