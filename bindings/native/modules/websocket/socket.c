#include "native/modules/websocket/socket.h"

#include <errno.h>
#include <unistd.h>

enum { MOST_PILED_UP = 64 << 10 };

// Once the input has ended, the script has this long to answer the messages that came before.
static const Nanos LAST_REPLIES = SECOND;

// A script's peer must not be able to predict it. NULL if the system has no random bytes.
static const unsigned char *next_mask(void) {
  static _Thread_local unsigned char masks[256];
  static _Thread_local size_t left;
  if (left == 0 && getentropy(masks, sizeof masks) < 0) return NULL;
  left = (left ? left : sizeof masks) - MASK_SIZE;
  return masks + left;
}

void websocket_send(WebSocket *socket, FrameType type, Span payload) {
  Stream *stream = socket->stream;
  if (stream->is_closed || stream->write_error) return;
  const unsigned char *mask = socket->is_client ? next_mask() : NULL;
  if ((socket->is_client && !mask) || !frames_write(&stream->output, type, payload, mask))
    stream->write_error = errno;
  else
    api->stream_cork(stream->loop, stream);
}

static void note_end(WebSocket *socket, int code, Span reason, int error) {
  if (socket->close_code) return;
  socket->close_code = code;
  socket->error = error;
  buffer_append(&socket->close_reason, reason.bytes, reason.length);
}

void websocket_close(WebSocket *socket, int code, Span reason) {
  Stream *stream = socket->stream;
  note_end(socket, code, reason, 0);
  deadline_stop(&socket->timer);
  api->fd_detach(&socket->listener);
  if (stream->is_closed) return;
  if (code != CLOSE_ABNORMAL) {
    char payload[LARGEST_CONTROL] = {(char)(code >> 8), (char)code};
    memcpy(payload + 2, reason.bytes, reason.length);
    websocket_send(socket, FRAME_CLOSE,
                   (Span){payload, code == CLOSE_NO_CODE ? 0 : 2 + reason.length});
  }
  stream->drains = code != CLOSE_ABNORMAL;
  api->stream_close(stream->loop, stream);
}

void websocket_finish(WebSocket *socket) {
  const char *problem = socket->reader.failure ? socket->reader.problem : "";
  websocket_close(socket, socket->close_code, (Span){problem, strlen(problem)});
}

static void on_last_replies_due(Loop *loop, Deadline *timer) {
  (void)loop;
  websocket_finish(CONTAINER(timer, WebSocket, timer));
}

static void end_input(WebSocket *socket, int code, Span reason, int error) {
  note_end(socket, code, reason, error);
  api->deadline_start(socket->stream->loop, &socket->timer, LAST_REPLIES, on_last_replies_due);
}

static bool is_full(const WebSocket *socket) {
  return socket->reader.ready >= MOST_PILED_UP;
}

static void take_frames(WebSocket *socket) {
  Stream *stream = socket->stream;
  FrameReader *reader = &socket->reader;
  Span payload;
  for (FrameType type; (type = frames_read(reader, &stream->input, &payload));) {
    if (type == FRAME_CLOSE) {
      Span reason = payload.length ? span_between(payload.bytes + 2, span_end(payload)) : payload;
      end_input(socket, frames_close_code(payload), reason, 0);
      return;
    }
    // A peer that pings and never reads must not fill our memory.
    if (type == FRAME_PING && api->stream_has_room(stream->loop, stream))
      websocket_send(socket, FRAME_PONG, payload);
  }
  if (reader->failure)
    end_input(socket, reader->failure, (Span){reader->problem, strlen(reader->problem)},
              reader->failure == CLOSE_TOO_LARGE ? EMSGSIZE : EPROTO);
}

void websocket_make_room(WebSocket *socket) {
  if (buffer_length(&socket->reader.messages) == 0) buffer_free(&socket->reader.messages);
  int wanted = socket->close_code || is_full(socket) ? 0 : FD_READ;
  if (socket->listener.poller) api->fd_want(&socket->listener, wanted);
}

static void receive(WebSocket *socket) {
  Stream *stream = socket->stream;
  ssize_t count = api->stream_fill(stream);
  socket->has_heard |= count > 0;
  take_frames(socket);
  if (count <= 0 && count != -EAGAIN && !socket->close_code) {
    int error = stream->write_error == ETIMEDOUT ? ETIMEDOUT : count ? (int)-count : ECONNRESET;
    end_input(socket, CLOSE_ABNORMAL, SPAN(""), error);
  }
  if (buffer_length(&stream->input) == 0) buffer_free(&stream->input);
  websocket_make_room(socket);
}

static void on_readable(FdTable *table, FdListener *listener, int events) {
  (void)table;
  WebSocket *socket = CONTAINER(listener, WebSocket, listener);
  Stream *stream = socket->stream;
  if (events == FD_CLOSED || stream->is_closed) {
    websocket_close(socket, CLOSE_ABNORMAL, SPAN(""));
    return;
  }
  receive(socket);
  while ((socket->reader.ready || socket->close_code) && !list_is_empty(&stream->readers))
    api->wait_wake_first(stream->loop, wait_first(&stream->readers));
}

// A peer that has been silent is pinged, and one that stays so is dropped. Its answer cannot be
// expected while it is we who are not reading, or while the ping may still be behind our messages.
static void on_ping_due(Loop *loop, Deadline *timer) {
  WebSocket *socket = CONTAINER(timer, WebSocket, timer);
  bool is_silent = !socket->has_heard && !is_full(socket) && !socket->stream->is_flushing;
  if (is_silent && socket->has_pinged) {
    note_end(socket, CLOSE_ABNORMAL, SPAN(""), ETIMEDOUT);
    websocket_finish(socket);
    return;
  }
  if (is_silent) websocket_send(socket, FRAME_PING, SPAN(""));
  socket->has_pinged = is_silent;
  socket->has_heard = false;
  api->deadline_start(loop, timer, socket->ping_interval, on_ping_due);
}

void websocket_open(WebSocket *socket) {
  Stream *stream = socket->stream;
  api->fd_attach(&socket->listener, stream->endpoint.poller, on_readable);
  if (socket->ping_interval != NEVER)
    api->deadline_start(stream->loop, &socket->timer, socket->ping_interval, on_ping_due);
  take_frames(socket); // that came with the handshake
  if (buffer_length(&stream->input) == 0) buffer_free(&stream->input);
  websocket_make_room(socket);
}

void websocket_free(WebSocket *socket) {
  websocket_close(socket, CLOSE_GOING_AWAY, SPAN(""));
  buffer_free(&socket->reader.messages);
  buffer_free(&socket->close_reason);
  socket->reader.ready = 0;
}
