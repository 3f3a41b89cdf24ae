// Writes to streams. A write returns once the kernel has its bytes, and writes never interleave:
// only the first of `writers` may write, and it keeps its place until it is done.
//
// One exception saves a system call for each reply to pipelined requests. While a socket has input
// buffered, small writes to it are corked, and sent together as soon as the fiber stops running.
#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#include "native/io/stream.h"
#include "native/loop/arguments.h"
#include "native/tasks/wait.h"

enum { LARGEST_GATHERED = 4096 };
enum { AT_STREAM = 1, AT_TEXT };

static int succeed(lua_State *L) {
  lua_settop(L, AT_STREAM);
  return 1;
}

static bool has_turn(Loop *loop, Stream *stream) {
  if (stream->is_flushing) stream_flush(loop, stream);
  return !stream->is_flushing && list_is_empty(&stream->writers);
}

// Returns how many bytes are sent by now, or a negated errno.
static ssize_t send_from(Stream *stream, const char *bytes, size_t length, size_t done) {
  if (stream->write_error) return -stream->write_error;
  while (done < length) {
    ssize_t sent = endpoint_write(&stream->endpoint, bytes + done, length - done);
    if (sent == -EAGAIN) break;
    if (sent < 0) return sent;
    done += (size_t)sent;
  }
  if (endpoint_unsent(&stream->endpoint)) stream_flush(stream->loop, stream);
  return (ssize_t)done;
}

// Each wake writes no more than this, so that a fast reader can't keep the loop here.
enum { LARGEST_SHARE = 1 << 20 };

static int continue_write(lua_State *L, Loop *loop, Fiber *fiber);

static int write_rest(lua_State *L, Fiber *fiber, Stream *stream, size_t done) {
  size_t length = 0;
  const char *text = lua_tolstring(L, AT_TEXT, &length);
  bool must_share = length - done > LARGEST_SHARE && wait_is_possible(L, fiber);
  ssize_t sent = send_from(stream, text, must_share ? done + LARGEST_SHARE : length, done);
  if (sent < 0) return push_failure(L, "write", (int)-sent);
  if ((size_t)sent == length && !stream->is_flushing) return succeed(L);
  fd_want(&stream->writing, FD_WRITE);
  wait_in_line(L, fiber, WAIT_FOR_EVENT, stream->writers.next, continue_write); // at the front
  fiber->count = sent;
  return WAITING;
}

static int continue_write(lua_State *L, Loop *loop, Fiber *fiber) {
  (void)loop;
  Stream *stream = stream_at(L, AT_STREAM);
  if (stream->is_closed) return stream_push_closed(L);
  return write_rest(L, fiber, stream, (size_t)fiber->count);
}

static size_t gather(lua_State *L, char *into) {
  size_t total = 0;
  for (int i = AT_TEXT, top = lua_gettop(L); i <= top; i++) {
    size_t length = 0;
    const char *text = lua_tolstring(L, i, &length);
    if (into) memcpy(into + total, text, length);
    total += length;
  }
  return total;
}

static bool cork(lua_State *L, Loop *loop, Stream *stream, size_t length) {
  Buffer *output = &stream->output;
  if (!stream->is_flushing && !buffer_reserve_from(output, LARGEST_GATHERED, &loop->spare_output))
    return false;
  if (output->capacity - output->end < length && !buffer_reserve(output, length)) return false;
  output->end += gather(L, output->bytes + output->end);
  stream_cork(loop, stream);
  return true;
}

static bool should_cork(const Loop *loop, const Stream *stream, size_t length) {
  return (buffer_length(&stream->input) > 0 || stream->is_flushing) && stream->endpoint.is_socket &&
         buffer_length(&stream->output) + length <= STREAM_MOST_CORKED && !stream->write_error &&
         stream->endpoint.can_write && list_is_empty(&stream->writers) &&
         loop->current != &loop->root && loop->current != &loop->between;
}

static int write_step(lua_State *L, Loop *loop, Fiber *fiber) {
  Stream *stream = stream_at(L, AT_STREAM);
  if (stream->is_closed) return stream_push_closed(L);
  size_t length = gather(L, NULL);
  if (should_cork(loop, stream, length) && cork(L, loop, stream, length)) return succeed(L);

  size_t done = 0;
  if (lua_gettop(L) != AT_TEXT && length <= LARGEST_GATHERED && has_turn(loop, stream)) {
    char gathered[LARGEST_GATHERED];
    gather(L, gathered);
    ssize_t sent = send_from(stream, gathered, length, 0);
    if (sent < 0) return push_failure(L, "write", (int)-sent);
    if ((size_t)sent == length && !stream->is_flushing) return succeed(L);
    done = (size_t)sent;
  }
  lua_concat(L, lua_gettop(L) - AT_STREAM);
  if (stream->is_closed) return stream_push_closed(L); // by a finalizer
  if (has_turn(loop, stream)) return write_rest(L, fiber, stream, done);
  stream_await_room(L, fiber, stream, continue_write);
  fiber->count = (lua_Integer)done;
  return WAITING;
}

static Stream *check_writable(lua_State *L, Loop *loop) {
  Stream *stream = stream_check(L, loop);
  if (!stream->endpoint.can_write) luaL_error(L, "the stream is not open for writing");
  return stream;
}

// All but the first of a run of pipelined replies: the stream is corked, and has room.
static inline bool join_corked(Loop *loop, Stream *stream, const char *text, size_t length) {
  Buffer *output = &stream->output;
  if (list_is_empty(&stream->corked) || output->capacity - output->end < length ||
      loop->current->must_stop || !should_cork(loop, stream, length))
    return false;
  memcpy(output->bytes + output->end, text, length);
  output->end += length;
  return true;
}

int stream_write(lua_State *L) {
  Loop *loop = loop_of(L);
  Stream *stream = check_writable(L, loop);
  int top = lua_gettop(L);
  for (int i = AT_TEXT; i <= top; i++) {
    size_t length = 0;
    const char *text = luaL_checklstring(L, i, &length);
    if (top == AT_TEXT && join_corked(loop, stream, text, length)) return succeed(L);
  }
  return wait_perform(L, loop, write_step);
}

// A pipe has no half to close, so there the end of output is the end of the stream.
static int shut_down(lua_State *L, Loop *loop, Fiber *fiber) {
  Stream *stream = stream_at(L, AT_STREAM);
  if (stream->is_closed) return stream_push_closed(L);
  Layer *layer = stream->endpoint.poller->layer;
  if (layer && !stream->write_error) {
    layer->class->end_output(layer);
    stream_flush(loop, stream);
    if (stream->is_flushing) return stream_await_room(L, fiber, stream, shut_down);
  }
  int error = stream->is_shut_down ? 0 : stream->write_error;
  if (!stream->endpoint.is_socket)
    stream_close(loop, stream);
  else if (!stream->is_shut_down && shutdown(stream->endpoint.poller->fd, SHUT_WR) < 0 && !error)
    error = errno;
  if (error) return push_failure(L, "shutdown", error);
  stream->write_error = EPIPE;
  stream->is_shut_down = true;
  lua_pushboolean(L, true);
  return 1;
}

int stream_shutdown(lua_State *L) {
  check_no_more(L, 1);
  Loop *loop = loop_of(L);
  Stream *stream = check_writable(L, loop);
  Fiber *fiber = loop->current;
  if (has_turn(loop, stream)) return shut_down(L, loop, fiber);
  return wait_finish(L, loop, fiber, stream_await_room(L, fiber, stream, shut_down));
}
