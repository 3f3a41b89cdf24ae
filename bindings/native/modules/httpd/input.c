// Waits for the next request of a connection, and for a request's body.
#include <errno.h>

#include "native/modules/httpd/httpd.h"

// `body_timeout` is for each so many bytes, which neither a slow link nor a trickle can abuse.
enum { BODY_PORTION = 64 << 10 };

typedef enum { GOT_MORE, MUST_WAIT, INPUT_ENDED } Arrival;

static Span input_of(const Exchange *exchange) {
  const Buffer *input = &exchange->stream->input;
  return (Span){buffer_front(input), buffer_length(input)};
}

static Arrival receive(Exchange *exchange) {
  // After a short read another would most likely find nothing, so poll first.
  if (exchange->stream->endpoint.poller->drained) return MUST_WAIT;
  ssize_t count = api->stream_fill(exchange->stream);
  return count > 0 ? GOT_MORE : count == -EAGAIN ? MUST_WAIT : INPUT_ENDED;
}

// Parks until there is input or the exchange's deadline has come. False if it has already.
static bool await_input(lua_State *L, Fiber *fiber, Exchange *exchange, Nanos timeout,
                        WaitStep next) {
  Nanos now = loop_now(fiber->loop);
  if (!exchange->deadline) exchange->deadline = nanos_add(now, timeout);
  if (exchange->deadline <= now) return false;
  api->stream_await_input(L, fiber, exchange->stream, next);
  if (fiber->is_parked && exchange->deadline != NEVER)
    api->wait_set_timer(fiber, exchange->deadline - now);
  return true;
}

static void take_buffered_body(Exchange *exchange) {
  Message *message = &exchange->message;
  buffer_consume(&exchange->stream->input, message_read_body(message, input_of(exchange)));
  if (message->body_length - exchange->body_checked < BODY_PORTION) return;
  exchange->body_checked = message->body_length;
  exchange->deadline = 0;
}

// False if it has parked. Otherwise the message is complete or refused. It reads only once a turn.
static bool finish_body(lua_State *L, Fiber *fiber, Exchange *exchange, WaitStep next) {
  Message *message = &exchange->message;
  take_buffered_body(exchange);
  if (message->is_complete || message->status) return true;
  Arrival arrival = exchange_is_broken(exchange) ? INPUT_ENDED : receive(exchange);
  if (arrival == INPUT_ENDED) message_refuse(message, 400, "the body ended early");
  take_buffered_body(exchange);
  if (message->is_complete || message->status) return true;
  if (await_input(L, fiber, exchange, exchange->site->body_timeout, next)) return false;
  message_refuse(message, 408, "the body came too slowly");
  return true;
}

static int read_body(lua_State *L, Loop *loop, Fiber *fiber) {
  Exchange *exchange = ((Request *)lua_touserdata(L, 1))->exchange;
  if (!exchange) return 0;
  Message *message = &exchange->message;
  if (message->head.expects_continue && !message->is_complete && exchange->reply == REPLY_NONE) {
    message->head.expects_continue = false;
    reply_append(exchange, SPAN("HTTP/1.1 100 Continue\r\n\r\n"));
    api->stream_cork(loop, exchange->stream);
  }
  if (!finish_body(L, fiber, exchange, read_body)) return WAITING;
  if (message->is_complete) {
    lua_pushlstring(L, buffer_front(&message->body), buffer_length(&message->body));
    return 1;
  }
  lua_pushnil(L);
  lua_pushinteger(L, message->status);
  lua_pushstring(L, message->problem);
  return 3;
}

// read_body(request) -> text | nil, status, problem | nothing, once the reply has ended
static int l_read_body(lua_State *L) {
  request_check(L, 1);
  return api->wait_perform(L, loop_of(L), read_body);
}

// Returns nothing, which ends the loop, once all that was written has been sent.
static int end_loop(lua_State *L, Loop *loop, Fiber *fiber) {
  Stream *stream = exchange_at(L, 1)->stream;
  if (stream->is_closed) return 0;
  api->stream_flush(loop, stream);
  return stream->is_flushing ? api->stream_await_room(L, fiber, stream, end_loop) : 0;
}

static int refuse(lua_State *L, Loop *loop, Fiber *fiber, Exchange *exchange) {
  exchange->message.is_complete = false;
  reply_refuse(L, exchange, exchange->message.status, exchange->message.problem);
  return end_loop(L, loop, fiber);
}

// Some clients send a line end after a body.
static void skip_blank_lines(Exchange *exchange) {
  Buffer *input = &exchange->stream->input;
  while (buffer_length(input) >= 2 && memcmp(buffer_front(input), "\r\n", 2) == 0) {
    buffer_consume(input, 2);
    if (exchange->message.parsed) message_begin(&exchange->message);
  }
}

// Takes the part of the body that came with the head, so that a bad one reaches no handler.
static int start_request(lua_State *L, Loop *loop, Fiber *fiber, Exchange *exchange) {
  Message *message = &exchange->message;
  exchange->keeps_alive = message->head.keeps_alive;
  exchange->deadline = exchange->idle_until = exchange->body_checked = 0;
  exchange->connection->has_served = true;
  request_push(L, exchange);
  buffer_consume(&exchange->stream->input, message->head.length);
  if (!message->is_complete) take_buffered_body(exchange);
  return message->status ? refuse(L, loop, fiber, exchange) : 2;
}

static int read_head(lua_State *L, Loop *loop, Fiber *fiber) {
  Exchange *exchange = exchange_at(L, 1);
  Message *message = &exchange->message;
  Stream *stream = exchange->stream;
  for (bool has_read = false; !exchange_is_broken(exchange); has_read = true) {
    skip_blank_lines(exchange);
    Span input = input_of(exchange);
    if (input.length > message->parsed && message_read_head(message, input))
      return start_request(L, loop, fiber, exchange);
    if (message->status) return refuse(L, loop, fiber, exchange);
    if (stream->is_flushing) api->stream_flush(loop, stream);
    if (stream->is_flushing) return api->stream_await_room(L, fiber, stream, read_head);
    Arrival arrival = has_read ? MUST_WAIT : receive(exchange);
    if (arrival == INPUT_ENDED) break;
    if (arrival == GOT_MORE || stream->is_flushing) continue;
    exchange->goes_idle = input.length == 0;
    if (exchange->goes_idle) return 0;
    if (await_input(L, fiber, exchange, exchange->site->head_timeout, read_head)) return WAITING;
    message_refuse(message, 408, "the head came too slowly");
  }
  return end_loop(L, loop, fiber);
}

// A body that the handler left unread is skipped, so that it never passes for the next request.
static int next_request(lua_State *L, Loop *loop, Fiber *fiber) {
  Exchange *exchange = exchange_at(L, 1);
  Message *message = &exchange->message;
  Stream *stream = exchange->stream;
  if (exchange->reply == REPLY_NONE) return read_head(L, loop, fiber);
  if (exchange->request) exchange_forget_request(L, exchange);
  if (exchange->reply != REPLY_ENDED || !exchange->keeps_alive) return end_loop(L, loop, fiber);
  if (buffer_length(&stream->output) >= STREAM_MOST_CORKED) {
    api->stream_flush(loop, stream);
    if (stream->is_flushing) return api->stream_await_room(L, fiber, stream, next_request);
  }
  message->discards_body = true;
  if (!message->is_complete && !finish_body(L, fiber, exchange, next_request)) return WAITING;
  if (!message->is_complete) return end_loop(L, loop, fiber);
  message_begin(message);
  exchange->reply = REPLY_NONE;
  exchange->deadline = 0;
  return read_head(L, loop, fiber);
}

// next_request(exchange) -> handler, request | nothing, when the connection is idle or over
static int l_next_request(lua_State *L) {
  lua_settop(L, 1);
  return api->wait_perform(L, loop_of(L), next_request);
}

const luaL_Reg INPUT_FUNCTIONS[] = {
    {"next_request", l_next_request}, {"read_body", l_read_body}, {NULL, NULL}};
