// Writes to streams. A write returns once the kernel has its bytes, and writes never interleave:
// only the first of `writers` may write, and it keeps its place until it is done.
//
// One exception saves a system call for each reply to pipelined requests. While a socket has input
// buffered, small writes to it are corked, and sent together as soon as the fiber stops running.
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "native/io/stream.h"
#include "native/io/watch.h"
#include "native/loop/arguments.h"
#include "native/tasks/wait.h"

enum { MOST_CORKED = 64 << 10, LARGEST_GATHERED = 4096 };
enum { AT_STREAM = 1, AT_TEXT };

static _Thread_local Loop *corking_loop;

// A peer that never reads must not keep a closed stream's fd, and the loop, for ever.
static const Nanos LINGER = 60 * SECOND;

static void give_up_flushing(Loop *loop, Deadline *linger) {
  Stream *stream = CONTAINER(linger, Stream, linger);
  buffer_free(&stream->output);
  stream_flush(loop, stream);
}

static void stop_flushing(Loop *loop, Stream *stream) {
  if (!stream->flushing) return;
  deadline_stop(&stream->linger);
  anchor_drop(&loop->anchors, &stream->flushing);
  loop->references--;
  loop->event_sources--;
}

void stream_flush(Loop *loop, Stream *stream) {
  Buffer *output = &stream->output;
  list_remove(&stream->corked);
  while (buffer_length(output) > 0) {
    ssize_t sent = endpoint_write(&stream->endpoint, buffer_front(output), buffer_length(output));
    if (sent == -EAGAIN) {
      fd_want(&stream->writing, FD_WRITE);
      if (stream->is_closed) deadline_start(loop, &stream->linger, LINGER, give_up_flushing);
      return;
    }
    if (sent < 0) stream->write_error = (int)-sent;
    buffer_consume(output, sent < 0 ? buffer_length(output) : (size_t)sent);
  }
  buffer_free(output);
  stop_flushing(loop, stream);
  if (!stream->is_closed || !stream->endpoint.poller) return;
  fd_close(stream->endpoint.poller);
  stream->endpoint.poller = NULL;
}

void streams_uncork(Loop *loop) {
  corking_loop = NULL;
  while (!list_is_empty(&loop->corked))
    stream_flush(loop, CONTAINER(loop->corked.next, Stream, corked));
}

// For a fiber that calls os.exit.
static void uncork_at_exit(void) {
  if (corking_loop) streams_uncork(corking_loop);
}

void stream_on_writable(FdTable *table, FdListener *listener, int events) {
  if (events == FD_CLOSED) return;
  Loop *loop = loop_of_fds(table);
  Stream *stream = CONTAINER(listener, Stream, writing);
  fd_want(listener, 0);
  stream_flush(loop, stream);
  if (buffer_length(&stream->output) > 0 || list_is_empty(&stream->writers)) return;
  wait_wake_first(loop, wait_first(&stream->writers));
  if (!list_is_empty(&stream->writers)) fd_want(listener, FD_WRITE);
}

static int succeed(lua_State *L) {
  lua_settop(L, AT_STREAM);
  return 1;
}

static bool has_turn(Loop *loop, Stream *stream) {
  if (stream->flushing) stream_flush(loop, stream);
  return !stream->flushing && list_is_empty(&stream->writers);
}

static int wait_for_turn(lua_State *L, Fiber *fiber, Stream *stream, WaitStep next) {
  fd_want(&stream->writing, FD_WRITE);
  return wait_in_line(L, fiber, WAIT_FOR_EVENT, &stream->writers, next);
}

// Returns how many bytes are sent by now, or a negated errno.
static ssize_t send_from(Stream *stream, const char *bytes, size_t length, size_t done) {
  if (stream->write_error) return -stream->write_error;
  while (done < length) {
    ssize_t sent = endpoint_write(&stream->endpoint, bytes + done, length - done);
    if (sent < 0) return sent == -EAGAIN ? (ssize_t)done : sent;
    done += (size_t)sent;
  }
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
  if ((size_t)sent == length) return succeed(L);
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
  static bool uncorks_at_exit;
  Buffer *output = &stream->output;
  if (!stream->flushing) {
    if (!uncorks_at_exit) uncorks_at_exit = atexit(uncork_at_exit) == 0;
    if (!anchor_has_room(&loop->anchors) || !buffer_reserve(output, LARGEST_GATHERED)) return false;
    lua_pushvalue(L, AT_STREAM);
    stream->flushing = anchor_add(&loop->anchors, L);
    loop->references++;
    loop->event_sources++;
    list_append(&loop->corked, &stream->corked);
    corking_loop = loop;
  }
  if (output->capacity - output->end < length && !buffer_reserve(output, length)) return false;
  output->end += gather(L, output->bytes + output->end);
  return true;
}

static bool should_cork(const Loop *loop, const Stream *stream, size_t length) {
  return (buffer_length(&stream->input) > 0 || stream->flushing) && stream->endpoint.is_socket &&
         buffer_length(&stream->output) + length <= MOST_CORKED && !stream->write_error &&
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
    if ((size_t)sent == length) return succeed(L);
    done = (size_t)sent;
  }
  lua_concat(L, lua_gettop(L) - AT_STREAM);
  if (stream->is_closed) return stream_push_closed(L); // by a finalizer
  if (has_turn(loop, stream)) return write_rest(L, fiber, stream, done);
  wait_for_turn(L, fiber, stream, continue_write);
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
  (void)fiber;
  Stream *stream = stream_at(L, AT_STREAM);
  if (stream->is_closed) return stream_push_closed(L);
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
  Loop *loop = loop_of(L);
  Stream *stream = check_writable(L, loop);
  Fiber *fiber = loop->current;
  if (has_turn(loop, stream)) return shut_down(L, loop, fiber);
  return wait_finish(L, loop, fiber, wait_for_turn(L, fiber, stream, shut_down));
}
