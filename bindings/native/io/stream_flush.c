// Sends a stream's buffered output with no task waiting for it, and closes the fd after the last.
#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "native/io/stream.h"
#include "native/io/watch.h"
#include "native/tasks/wait.h"

// A peer that never reads, or never closes, must not keep a closed stream's fd for ever.
static const Nanos CLOSED_PATIENCE = 60 * SECOND, LONGEST_DRAIN = 2 * SECOND;

static _Thread_local Loop *corking_loop;

static void start_flushing(Loop *loop, Stream *stream) {
  if (stream->is_flushing) return;
  stream->is_flushing = true;
  loop->references++;
  loop->event_sources++;
}

static void stop_flushing(Loop *loop, Stream *stream) {
  if (!stream->is_flushing) return;
  stream->is_flushing = false;
  deadline_stop(&stream->stall);
  if (stream->is_collected) anchor_drop(&loop->anchors, &stream->self);
  loop->references--;
  loop->event_sources--;
}

static void close_fd(Loop *loop, Stream *stream) {
  deadline_stop(&stream->stall);
  fd_close(stream->endpoint.poller);
  stream->endpoint.poller = NULL;
  stop_flushing(loop, stream);
}

static size_t backlog(const Stream *stream) {
  return buffer_length(&stream->output) + endpoint_unsent(&stream->endpoint);
}

// False if the rest must wait for room.
static bool send_output(Stream *stream) {
  Buffer *output = &stream->output;
  Layer *layer = stream->endpoint.poller->layer;
  ssize_t sent = 0;
  while (sent >= 0 && buffer_length(output) > 0) {
    sent = endpoint_write(&stream->endpoint, buffer_front(output), buffer_length(output));
    if (sent > 0) buffer_consume(output, (size_t)sent);
  }
  if (layer && sent >= 0) {
    if (stream->is_closed && !stream->write_error) layer->class->end_output(layer);
    sent = endpoint_flush(&stream->endpoint);
  }
  if (sent == -EAGAIN) return false;
  if (sent < 0) stream->write_error = (int)-sent;
  buffer_free_to(output, &stream->loop->spare_output);
  return true;
}

// A poll reports room only when there is a lot of it, so a slow peer gets one more try.
static void on_stall(Loop *loop, Deadline *stall) {
  Stream *stream = CONTAINER(stall, Stream, stall);
  size_t before = backlog(stream);
  if (!send_output(stream) && backlog(stream) == before) {
    Poller *poller = stream->endpoint.poller;
    buffer_free(&stream->output);
    if (poller->layer) buffer_free(&poller->layer->unsent);
    stream->write_error = ETIMEDOUT;
    (void)shutdown(poller->fd, SHUT_RDWR); // so that whoever reads finds out too
  }
  wait_wake_all(loop, &stream->writers);
  stream_flush(loop, stream);
}

static void want_room(Loop *loop, Stream *stream) {
  Nanos patience = !stream->patience && stream->is_closed ? CLOSED_PATIENCE : stream->patience;
  fd_want(&stream->writing, FD_WRITE);
  if (patience && !timer_is_armed(&stream->stall.node))
    deadline_start(loop, &stream->stall, patience, on_stall);
}

static void stop_draining(Loop *loop, Deadline *stall) {
  close_fd(loop, CONTAINER(stall, Stream, stall));
}

void stream_drain(Loop *loop, Stream *stream) {
  if (stream->stall.expire != stop_draining || !timer_is_armed(&stream->stall.node)) {
    fd_want(&stream->reading, 0); // it is still sending
    return;
  }
  char ignored[STREAM_MOST_CORKED];
  ssize_t count = recv(stream->endpoint.poller->fd, ignored, sizeof ignored, MSG_DONTWAIT);
  if (count == 0 || (count < 0 && errno != EAGAIN)) close_fd(loop, stream);
}

static void finish_closing(Loop *loop, Stream *stream) {
  const Poller *poller = stream->endpoint.poller;
  bool drains = stream->drains || (poller->layer && poller->layer->expects_input);
  bool has_failed = stream->write_error && !stream->is_shut_down;
  if (!drains || has_failed) {
    close_fd(loop, stream);
    return;
  }
  (void)shutdown(poller->fd, SHUT_WR);
  if (poller->layer) poller->layer->has_pending = false;
  start_flushing(loop, stream);
  fd_want(&stream->writing, 0);
  fd_want(&stream->reading, FD_READ);
  deadline_start(loop, &stream->stall, LONGEST_DRAIN, stop_draining);
}

void stream_flush(Loop *loop, Stream *stream) {
  list_remove(&stream->corked);
  if (!stream->endpoint.poller) return;
  size_t before = backlog(stream);
  if (!send_output(stream)) {
    if (backlog(stream) != before) deadline_stop(&stream->stall);
    start_flushing(loop, stream);
    want_room(loop, stream);
  } else if (stream->is_closed) {
    finish_closing(loop, stream);
  } else {
    stop_flushing(loop, stream);
    if (!list_is_empty(&stream->writers)) want_room(loop, stream);
  }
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

void stream_cork(Loop *loop, Stream *stream) {
  static bool uncorks_at_exit;
  if (stream->is_flushing) return;
  if (loop->current == &loop->root || loop->current == &loop->between) {
    stream_flush(loop, stream);
    return;
  }
  if (!uncorks_at_exit) uncorks_at_exit = atexit(uncork_at_exit) == 0;
  start_flushing(loop, stream);
  list_append(&loop->corked, &stream->corked);
  corking_loop = loop;
}

int stream_await_room(lua_State *L, Fiber *fiber, Stream *stream, WaitStep next) {
  want_room(stream->loop, stream);
  return wait_in_line(L, fiber, WAIT_FOR_EVENT, &stream->writers, next);
}

bool stream_has_room(Loop *loop, Stream *stream) {
  enum { LARGEST_BACKLOG = 256 << 10 };
  bool is_corked = !list_is_empty(&stream->corked);
  if (is_corked && buffer_length(&stream->output) >= STREAM_MOST_CORKED) stream_flush(loop, stream);
  return buffer_length(&stream->output) < LARGEST_BACKLOG;
}

int stream_perform_send(lua_State *L, Loop *loop, const Stream *stream, WaitStep step) {
  Fiber *fiber = loop->current;
  bool is_first = stream && list_is_empty(&stream->corked) && !stream->write_error;
  if (!is_first || fiber->must_stop || fiber == &loop->root) return wait_perform(L, loop, step);
  return wait_finish(L, loop, fiber, step(L, loop, fiber));
}

void stream_on_writable(FdTable *table, FdListener *listener, int events) {
  Loop *loop = loop_of_fds(table);
  Stream *stream = CONTAINER(listener, Stream, writing);
  if (events == FD_CLOSED) { // output is left only as Lua closes
    buffer_free(&stream->output);
    return;
  }
  fd_want(listener, 0);
  deadline_stop(&stream->stall);
  stream_flush(loop, stream);
  if (stream->is_flushing || list_is_empty(&stream->writers)) return;
  wait_wake_first(loop, wait_first(&stream->writers));
  if (!list_is_empty(&stream->writers)) fd_want(listener, FD_WRITE);
}
