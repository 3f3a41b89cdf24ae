// Reads from streams. Bytes leave the buffer only as a result, so a cancelled read loses none.
#include <errno.h>
#include <string.h>

#include "native/io/stream.h"
#include "native/io/watch.h"
#include "native/loop/arguments.h"
#include "native/tasks/wait.h"

enum { LARGEST_READ = 128 << 10 };

// A step finds the stream, the format and its count on the stack.
enum { AT_STREAM = 1, AT_FORMAT, AT_COUNT };

// One of these, with RAISES added for an iterator.
typedef unsigned Format;
enum { LINE = 1, LINE_WITH_END = 2, WHOLE = 4, EXACTLY = 8, AT_MOST = 16, RAISES = 32 };

void stream_on_readable(FdTable *table, FdListener *listener, int events) {
  if (events == FD_CLOSED) return;
  Stream *stream = CONTAINER(listener, Stream, reading);
  if (stream->is_closed) {
    stream_drain(loop_of_fds(table), stream);
    return;
  }
  fd_want(listener, 0);
  while (!list_is_empty(&stream->readers))
    wait_wake_first(loop_of_fds(table), wait_first(&stream->readers));
}

// An idle stream holds no buffer. The next to read gets the same memory, still in the cache.
static inline void free_input_if_empty(Stream *stream) {
  if (buffer_length(&stream->input) == 0)
    buffer_free_to(&stream->input, &stream->loop->spare_input);
}

// Consumes before it pushes, since pushing may run a finalizer that uses the stream.
static inline int push_bytes(lua_State *L, Stream *stream, size_t length, size_t consumed) {
  const char *bytes = buffer_front(&stream->input);
  buffer_consume(&stream->input, consumed);
  stream->scanned = 0;
  lua_pushlstring(L, bytes, length);
  free_input_if_empty(stream);
  return 1;
}

static int push_error(lua_State *L, Format format, const char *what, int error) {
  push_failure(L, what, error);
  return format & RAISES ? luaL_error(L, "%s", lua_tostring(L, -2)) : 3;
}

static int push_over_limit(lua_State *L, Format format, size_t limit) {
  const char *what = lua_pushfstring(L, "%s is over the limit of %I bytes (see stream:limit)",
                                     format == WHOLE ? "the input" : "a line", (lua_Integer)limit);
  return push_error(L, format, what, EMSGSIZE);
}

static inline int take_line(lua_State *L, Stream *stream, Format format) {
  const char *front = buffer_front(&stream->input);
  size_t length = buffer_length(&stream->input);
  const char *end = memchr(front + stream->scanned, '\n', length - stream->scanned);
  if (end) length = (size_t)(end - front);
  if (length > stream->line_limit) return push_over_limit(L, format, stream->line_limit);
  if (end) return push_bytes(L, stream, length + ((format & LINE_WITH_END) != 0), length + 1);
  stream->scanned = length;
  return 0;
}

// Returns the number of results, which is 0 if more input is needed.
static int take(lua_State *L, Stream *stream, Format format, size_t count) {
  size_t length = buffer_length(&stream->input);
  switch (format & ~RAISES) {
  case WHOLE:
    return length > stream->whole_limit ? push_over_limit(L, format, stream->whole_limit) : 0;
  case EXACTLY:
    return length && length >= count ? push_bytes(L, stream, count, count) : 0;
  case AT_MOST:
    count = count < length ? count : length;
    return length ? push_bytes(L, stream, count, count) : 0;
  default:
    return take_line(L, stream, format);
  }
}

static int take_rest(lua_State *L, Stream *stream, Format format) {
  size_t length = buffer_length(&stream->input);
  if (length || format == WHOLE) return push_bytes(L, stream, length, length);
  lua_pushnil(L);
  return 1;
}

ssize_t stream_fill(Stream *stream) {
  Buffer *input = &stream->input;
  if (!buffer_reserve_from(input, stream->read_size, &stream->loop->spare_input)) return -ENOMEM;
  ssize_t count = endpoint_read(&stream->endpoint, input->bytes + input->end, stream->read_size);
  if (endpoint_unsent(&stream->endpoint)) stream_flush(stream->loop, stream);
  if (count <= 0) return count;
  input->end += (size_t)count;
  Poller *poller = stream->endpoint.poller;
  poller->drained = (size_t)count < stream->read_size && !poller->always_ready &&
                    !(poller->layer && poller->layer->has_pending);
  if ((size_t)count == stream->read_size && count < LARGEST_READ) stream->read_size *= 2;
  return count;
}

int stream_await_input(lua_State *L, Fiber *fiber, Stream *stream, WaitStep next) {
  fd_want(&stream->reading, FD_READ);
  return wait_in_line(L, fiber, WAIT_FOR_EVENT, &stream->readers, next);
}

static int read_step(lua_State *L, Loop *loop, Fiber *fiber) {
  Stream *stream = stream_at(L, AT_STREAM);
  Format format = (Format)lua_tointeger(L, AT_FORMAT);
  size_t count = format & (EXACTLY | AT_MOST) ? (size_t)lua_tointeger(L, AT_COUNT) : 0;
  if (stream->is_closed) return format & RAISES ? 0 : stream_push_closed(L);
  for (bool has_read = false;; has_read = true) {
    int results = take(L, stream, format, count);
    if (results) return results;
    if (has_read) pace_step(&loop->streak);
    if (has_read && pace_is_spent(&loop->streak) && wait_is_possible(L, fiber))
      return wait_interpose(L, loop, fiber, read_step);
    // After a short read another would most likely find nothing, so poll first.
    if (stream->endpoint.poller->drained && wait_is_possible(L, fiber)) break;
    ssize_t got = stream_fill(stream);
    if (got == 0) return take_rest(L, stream, format);
    if (got == -EAGAIN) break;
    if (got < 0) return push_error(L, format, "read", (int)-got);
  }
  free_input_if_empty(stream);
  return stream_await_input(L, fiber, stream, read_step);
}

static Stream *check_readable(lua_State *L, Loop *loop) {
  Stream *stream = stream_check(L, loop);
  if (!stream->endpoint.can_read) luaL_error(L, "the stream is not open for reading");
  return stream;
}

static int perform(lua_State *L, Loop *loop, Format format, lua_Integer count) {
  lua_settop(L, AT_STREAM);
  lua_pushinteger(L, format);
  if (format & (EXACTLY | AT_MOST)) lua_pushinteger(L, count);
  return wait_perform(L, loop, read_step);
}

static Format check_format(lua_State *L, lua_Integer *count) {
  luaL_argcheck(L, lua_gettop(L) <= AT_FORMAT, AT_FORMAT + 1, "give one format at a time");
  if (lua_type(L, AT_FORMAT) == LUA_TNUMBER) {
    *count = luaL_checkinteger(L, AT_FORMAT);
    luaL_argcheck(L, *count >= 0, AT_FORMAT, "count must not be negative");
    return EXACTLY;
  }
  const char *name = luaL_optstring(L, AT_FORMAT, "l");
  name += *name == '*';
  if (*name == 'l') return LINE;
  if (*name == 'L') return LINE_WITH_END;
  luaL_argcheck(L, *name == 'a', AT_FORMAT, "format must be 'l', 'L', 'a' or a count");
  return WHOLE;
}

int stream_read(lua_State *L) {
  Loop *loop = loop_of(L);
  check_readable(L, loop);
  lua_Integer count = 0;
  Format format = check_format(L, &count);
  return perform(L, loop, format, count);
}

int stream_recv(lua_State *L) {
  check_no_more(L, 2);
  Loop *loop = loop_of(L);
  check_readable(L, loop);
  lua_Integer most = luaL_optinteger(L, 2, LUA_MAXINTEGER);
  luaL_argcheck(L, most > 0, 2, "max must be above 0");
  return perform(L, loop, AT_MOST, most);
}

enum { UP_LOOP = 1, UP_STREAM, UP_FORMAT, UP_COUNT };

// As with io.lines, a failure is raised, or a `for` would take it for the end.
static int iterate(lua_State *L) {
  Loop *loop = loop_of(L);
  lua_settop(L, 0);
  lua_pushvalue(L, lua_upvalueindex(UP_STREAM));
  lua_pushvalue(L, lua_upvalueindex(UP_FORMAT));
  lua_pushvalue(L, lua_upvalueindex(UP_COUNT));
  return wait_perform(L, loop, read_step);
}

// Most lines are in the buffer already.
static inline int next_buffered_line(lua_State *L, Format format) {
  Stream *stream = stream_at(L, lua_upvalueindex(UP_STREAM));
  Loop *loop = stream->loop;
  pace_step(&loop->streak);
  if (stream->is_closed || loop->current->must_stop || loop->streak.steps_to_reading <= 0)
    return iterate(L);
  return take_line(L, stream, format | RAISES) ? 1 : iterate(L);
}

static int next_line(lua_State *L) {
  return next_buffered_line(L, LINE);
}

static int next_line_with_end(lua_State *L) {
  return next_buffered_line(L, LINE_WITH_END);
}

// Returns no closing value, with which Lua 5.4.4 miscompiles `break`.
int stream_lines(lua_State *L) {
  Loop *loop = loop_of(L);
  check_readable(L, loop);
  lua_Integer count = 0;
  Format format = check_format(L, &count);
  luaL_argcheck(L, format != WHOLE && (format != EXACTLY || count > 0), 2, "it would never end");
  lua_pushlightuserdata(L, loop);
  lua_pushvalue(L, AT_STREAM);
  lua_pushinteger(L, format | RAISES);
  lua_pushinteger(L, count);
  lua_CFunction by_line = format == LINE ? next_line : next_line_with_end;
  lua_pushcclosure(L, format == EXACTLY ? iterate : by_line, UP_COUNT);
  return 1;
}
