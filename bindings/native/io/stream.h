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
  Anchor flushing; // keeps the stream and the loop alive while there is output
  Deadline linger; // for a closed stream to send more of it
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

// stream_write.c
int stream_write(lua_State *L);
int stream_shutdown(lua_State *L);
void stream_on_writable(FdTable *table, FdListener *listener, int events);

// Sends what it can of `output`, the rest when it can, and then closes the fd if that is due.
void stream_flush(Loop *loop, Stream *stream);

// Flushes the streams that the fiber which just stopped was writing to.
void streams_uncork(Loop *loop);
