// Streams: buffered reading and writing with backpressure, on pipes, sockets and files.
#pragma once

#include "core/io/endpoint.h"
#include "native/loop/state.h"

typedef struct {
  Handle *handle;
  Anchor self;
  Loop *loop;
  Endpoint endpoint;
  bool is_closed; // to the script; the fd stays open until `output` is sent
  bool is_shut_down;
  bool is_flushing;  // it has output to send, which keeps the loop running
  bool is_collected; // and so goes once that is sent
  // Closing a socket that has input resets it, and the peer may lose what we sent. One that drains
  // ends its output first, and throws input away until the peer has closed, for a short while.
  bool drains;
  bool is_retiring; // its server has closed, so the protocol on it should end at its next pause

  FdListener reading;
  Link readers;
  Buffer input;
  size_t scanned;   // bytes at the front of `input` that hold no newline
  size_t read_size; // grows while reads fill it
  size_t line_limit, whole_limit;

  FdListener writing;
  Link writers;
  Buffer output;   // small writes that were accepted, to be sent together
  Link corked;     // in loop->corked
  Nanos patience;  // how long the peer may take none of the output; 0 for as long as it is open
  Deadline stall;  // when that is over
  int write_error; // met while sending `output`, for the next write to report
} Stream;

// What the script holds. Out of memory, Lua may free it without calling its finalizer, so the
// Stream that the fd table points into is a userdata of its own, which only that finalizer lets go.
typedef struct {
  Handle handle;
  Stream *stream;
} StreamHandle;

// For a value that is known to be a stream.
static inline Stream *stream_at(lua_State *L, int index) {
  return ((StreamHandle *)lua_touserdata(L, index))->stream;
}

// NULL if the value is not a stream.
Stream *stream_test(lua_State *L, Loop *loop, int index);

extern const HandleClass STREAM_CLASS;
extern const luaL_Reg STREAM_FUNCTIONS[];

// Pushes a stream that is closed until it gets an fd, so that a raised error cannot leak one.
Stream *stream_new(lua_State *L, Loop *loop);

typedef enum { STREAM_READ_END, STREAM_WRITE_END, STREAM_SOCKET } StreamType;

// Gives it a non-blocking fd of ours. Returns 0, or an errno after closing the fd.
int stream_open(Loop *loop, Stream *stream, int fd, StreamType type);

// Opens a stream that has no fd on a socket that we own.
void stream_adopt(Stream *stream, Poller *poller);

// Undoes that, and leaves the socket open. Nothing may be buffered, and nobody waiting.
void stream_release(Stream *stream);

// Harmless twice. Runs no Lua.
void stream_close(Loop *loop, Stream *stream);

Poller *stream_check_open(lua_State *L, const Stream *stream, int index);

// The open stream that is the first argument.
Stream *stream_check(lua_State *L, Loop *loop);

// What a wait returns when another task has closed the stream.
int stream_push_closed(lua_State *L);

// ev.stream
int stream_from_fd(lua_State *L);

// stream_read.c
int stream_read(lua_State *L);
int stream_recv(lua_State *L);
int stream_lines(lua_State *L);
void stream_on_readable(FdTable *table, FdListener *listener, int events);

// Adds to `input`. Returns a count, 0 at the end, or a negated errno.
ssize_t stream_fill(Stream *stream);

// Parks until there may be more input, or the stream is closed. Returns WAITING.
int stream_await_input(lua_State *L, Fiber *fiber, Stream *stream, WaitStep next);

// stream_write.c
int stream_write(lua_State *L);
int stream_shutdown(lua_State *L);

// stream_flush.c
enum { STREAM_MOST_CORKED = 64 << 10 };

void stream_on_writable(FdTable *table, FdListener *listener, int events);

// Sends what it can of `output`, the rest when it can, and then closes the fd if that is due.
void stream_flush(Loop *loop, Stream *stream);

// The same, as soon as the running fiber stops.
void stream_cork(Loop *loop, Stream *stream);

// Flushes the streams that the fiber which just stopped was writing to.
void streams_uncork(Loop *loop);

// Parks until `output` is sent and there is room for more, or writing has failed. Returns WAITING.
int stream_await_room(lua_State *L, Fiber *fiber, Stream *stream, WaitStep next);

// For a protocol that adds whole messages to `output`: whether it may add one now. If not, it
// should wait for room.
bool stream_has_room(Loop *loop, Stream *stream);

// wait_perform for such a protocol's step. The first message to a stream that has room lets nothing
// else run, so a loop that sends to each of many streams is not interrupted. `stream` may be NULL.
int stream_perform_send(lua_State *L, Loop *loop, const Stream *stream, WaitStep step);

// Throws away the input of a closed stream that drains.
void stream_drain(Loop *loop, Stream *stream);
