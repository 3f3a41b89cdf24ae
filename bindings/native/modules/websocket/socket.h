// A WebSocket on a stream whose handshake is done. It reads whether or not a task is waiting, so
// that pings are answered and a close is seen, until some messages have piled up.
#pragma once

#include "native/loop/extension.h"
#include "native/modules/websocket/frames.h"

typedef struct {
  Stream *stream; // its `readers` are the tasks that wait for a message
  FdListener listener;
  Deadline timer; // for the next ping, or once the input has ended, for the close
  FrameReader reader;
  Nanos ping_interval;
  bool is_client, has_heard, has_pinged;
  int close_code; // 0 until the input has ended
  int error;      // the errno for an end that was not orderly
  Buffer close_reason;
} WebSocket;

void websocket_open(WebSocket *socket);

// After a message has been taken.
void websocket_make_room(WebSocket *socket);

// The frame goes out when the running fiber stops.
void websocket_send(WebSocket *socket, FrameType type, Span payload);

// Sends a close frame, and closes the stream. Harmless twice.
void websocket_close(WebSocket *socket, int code, Span reason);

// The same, as the answer to however the input has ended.
void websocket_finish(WebSocket *socket);

void websocket_free(WebSocket *socket);
