// Opens and closes streams.
#include "native/io/stream.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <sys/socket.h>
#include <unistd.h>

#include "native/loop/arguments.h"
#include "native/loop/handle.h"
#include "native/net/socket.h"
#include "native/tasks/wait.h"

enum { LINE_LIMIT = 16 << 20, WHOLE_LIMIT = 256 << 20, FIRST_READ_SIZE = 1024 };

Stream *stream_new(lua_State *L, Loop *loop) {
  Stream *stream = lua_newuserdatauv(L, sizeof *stream, 0);
  *stream = (Stream){.loop = loop, .is_closed = true};
  stream->read_size = FIRST_READ_SIZE;
  stream->line_limit = LINE_LIMIT;
  stream->whole_limit = WHOLE_LIMIT;
  list_init(&stream->readers);
  list_init(&stream->writers);
  list_init(&stream->corked);
  stream->handle = handle_new(L, loop, KIND_STREAM, sizeof(StreamHandle), 1);
  ((StreamHandle *)stream->handle)->stream = stream;
  lua_insert(L, -2);
  lua_pushvalue(L, -1);
  lua_setiuservalue(L, -3, 1);
  stream->self = anchor_add(&loop->anchors, L);
  return stream;
}

Stream *stream_test(lua_State *L, Loop *loop, int index) {
  const StreamHandle *handle = handle_test(L, loop, index, KIND_STREAM);
  return handle ? handle->stream : NULL;
}

static inline Stream *check_self(lua_State *L, Loop *loop) {
  return ((StreamHandle *)handle_check(L, loop, 1, KIND_STREAM))->stream;
}

static void attach(Stream *stream) {
  Poller *poller = stream->endpoint.poller;
  poller->input = &stream->input;
  fd_attach(&stream->reading, poller, stream_on_readable);
  fd_attach(&stream->writing, poller, stream_on_writable);
  stream->is_closed = false;
}

int stream_open(Loop *loop, Stream *stream, int fd, StreamType type) {
  Poller **poller = &stream->endpoint.poller;
  int error = type == STREAM_SOCKET ? fd_own_socket(&loop->fds, fd, poller)
                                    : fd_own(&loop->fds, fd, false, poller);
  if (error) return error;
  stream->endpoint.can_read = type != STREAM_WRITE_END;
  stream->endpoint.can_write = type != STREAM_READ_END;
  stream->endpoint.is_socket = type == STREAM_SOCKET;
  attach(stream);
  return 0;
}

void stream_adopt(Stream *stream, Poller *poller) {
  stream->endpoint =
      (Endpoint){.poller = poller, .can_read = true, .can_write = true, .is_socket = true};
  stream->is_shut_down = stream->drains = stream->is_retiring = false;
  stream->write_error = 0;
  attach(stream);
}

void stream_release(Stream *stream) {
  deadline_stop(&stream->stall);
  fd_detach(&stream->reading);
  fd_detach(&stream->writing);
  stream->endpoint.poller->input = NULL;
  stream->endpoint.poller = NULL;
  stream->is_closed = true;
}

void stream_close(Loop *loop, Stream *stream) {
  if (stream->is_closed) return;
  stream->is_closed = true;
  handle_forget(loop, stream->handle);
  buffer_free(&stream->input);
  stream->scanned = 0;
  wait_wake_all(loop, &stream->readers);
  wait_wake_all(loop, &stream->writers);
  stream_flush(loop, stream);
}

Poller *stream_check_open(lua_State *L, const Stream *stream, int index) {
  luaL_argcheck(L, !stream->is_closed, index, "the stream is closed");
  return stream->endpoint.poller;
}

Stream *stream_check(lua_State *L, Loop *loop) {
  Stream *stream = check_self(L, loop);
  if (stream->is_closed) luaL_error(L, "the stream is closed");
  handle_remember(loop, stream->handle); // it is closed before it is freed
  return stream;
}

int stream_push_closed(lua_State *L) {
  return push_failure(L, "the stream was closed", ECANCELED);
}

static int close_self(lua_State *L) {
  Loop *loop = loop_of(L);
  stream_close(loop, check_self(L, loop));
  lua_pushboolean(L, true);
  return 1;
}

static int l_close(lua_State *L) {
  check_no_more(L, 1);
  return close_self(L);
}

static int l_gc(lua_State *L) {
  Loop *loop = loop_of(L);
  Stream *stream = stream_at(L, 1);
  stream_close(loop, stream);
  buffer_free(&stream->input);
  stream->is_collected = true;
  if (!stream->is_flushing) anchor_drop(&loop->anchors, &stream->self);
  return 0;
}

static int l_getfd(lua_State *L) {
  check_no_more(L, 1);
  lua_pushinteger(L, stream_check(L, loop_of(L))->endpoint.poller->fd);
  return 1;
}

static void set_limit(lua_State *L, int index, size_t *limit) {
  if (lua_isnoneornil(L, index)) return;
  double bytes = luaL_checknumber(L, index);
  luaL_argcheck(L, bytes >= 1, index, "limit must be at least 1 byte");
  *limit = (size_t)fmin(bytes, 0x1p62);
}

static int l_limit(lua_State *L) {
  check_no_more(L, 3);
  Stream *stream = stream_check(L, loop_of(L));
  set_limit(L, 2, &stream->line_limit);
  set_limit(L, 3, &stream->whole_limit);
  lua_settop(L, 1);
  return 1;
}

static const char *describe(lua_State *L, Loop *loop, Handle *handle) {
  (void)loop;
  const Stream *stream = ((StreamHandle *)handle)->stream;
  return stream->is_closed ? "closed" : lua_pushfstring(L, "fd %d", stream->endpoint.poller->fd);
}

static int push_pair(lua_State *L, bool is_socket) {
  Loop *loop = loop_of(L);
  Stream *first = stream_new(L, loop);
  Stream *second = stream_new(L, loop);
  int fds[2];
  int made = is_socket ? socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, fds)
                       : pipe2(fds, O_CLOEXEC | O_NONBLOCK);
  const char *what = is_socket ? "socketpair" : "pipe";
  if (made < 0) return push_failure(L, what, errno);
  int first_error = stream_open(loop, first, fds[0], is_socket ? STREAM_SOCKET : STREAM_READ_END);
  int error = stream_open(loop, second, fds[1], is_socket ? STREAM_SOCKET : STREAM_WRITE_END);
  if (!first_error && !error) return 2;
  stream_close(loop, first);
  stream_close(loop, second);
  return push_failure(L, what, error ? error : first_error);
}

static int l_pipe(lua_State *L) {
  check_no_more(L, 0);
  return push_pair(L, false);
}

static int l_socketpair(lua_State *L) {
  check_no_more(L, 0);
  return push_pair(L, true);
}

int stream_from_fd(lua_State *L) {
  check_no_more(L, 1);
  Loop *loop = loop_of(L);
  int fd = check_fd(L, loop, 1);
  lua_settop(L, 1);
  if (stream_test(L, loop, 1)) return 1;
  Stream *stream = stream_new(L, loop);
  int error = endpoint_borrow(&loop->fds, fd, &stream->endpoint);
  if (error == EBADF) return luaL_argerror(L, 1, lua_pushfstring(L, "fd %d is closed", fd));
  if (error) return push_failure(L, "stream", error);
  attach(stream);
  return 1;
}

static const luaL_Reg METHODS[] = {{"read", stream_read},
                                   {"recv", stream_recv},
                                   {"lines", stream_lines},
                                   {"write", stream_write},
                                   {"shutdown", stream_shutdown},
                                   {"close", l_close},
                                   {"getfd", l_getfd},
                                   {"limit", l_limit},
                                   {"address", stream_address},
                                   {"peer", stream_peer},
                                   {"starttls", stream_starttls},
                                   {"certificate", stream_certificate},
                                   {"__close", close_self},
                                   {"__gc", l_gc},
                                   {NULL, NULL}};

const HandleClass STREAM_CLASS = {
    .kind = KIND_STREAM, .name = "stream", .methods = METHODS, .describe = describe};

const luaL_Reg STREAM_FUNCTIONS[] = {
    {"pipe", l_pipe}, {"socketpair", l_socketpair}, {"stream", stream_from_fd}, {NULL, NULL}};
