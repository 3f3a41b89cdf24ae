#include "native/net/connection.h"

#include <errno.h>
#include <poll.h>
#include <string.h>

#include "core/loop/error_text.h"
#include "native/io/stream.h"
#include "native/loop/arguments.h"
#include "native/loop/timer.h"
#include "native/tasks/wait.h"

enum { AT_FUNCTION = 1, AT_STREAM, AT_PEER, AT_BOUNDARY };

static const Nanos LOOK_INTERVAL = 10 * MILLISECOND;

static Stream *stream_of(const Boundary *connection) {
  return ((StreamHandle *)connection->stream)->stream;
}

static void look_at_peer(Boundary *connection) {
  const Stream *stream = stream_of(connection);
  if (stream->is_closed) return;
  struct pollfd query = {.fd = stream->endpoint.poller->fd, .events = POLLRDHUP};
  connection->has_peer_left = poll(&query, 1, 0) > 0;
  connection->has_peer_reset = query.revents & (POLLHUP | POLLERR);
}

// Only an error could need to know why it ended, now or from something that it has started.
static int l_close(lua_State *L) {
  Loop *loop = loop_of(L);
  Boundary *connection = lua_touserdata(L, 1);
  Stream *stream = stream_of(connection);
  connection->has_peer_left |= stream->is_closed; // the script has seen it off
  if (connection->has_started_any || !lua_isnil(L, 2)) look_at_peer(connection);
  connection->task = NULL;
  stream_close(loop, stream);
  return 0;
}

static int return_nothing(lua_State *L, int status, lua_KContext context) {
  (void)L, (void)status, (void)context;
  return 0;
}

int connection_run(lua_State *L) {
  Loop *loop = loop_of(L);
  Boundary *connection = boundary_new(L);
  connection->stream = lua_touserdata(L, AT_STREAM);
  lua_pushvalue(L, AT_STREAM);
  lua_setiuservalue(L, AT_BOUNDARY, BOUNDARY_STREAM);
  lua_pushvalue(L, AT_PEER);
  lua_setiuservalue(L, AT_BOUNDARY, BOUNDARY_PEER);
  if (luaL_newmetatable(L, "evhost.connection")) {
    loop_push_function(L, loop, l_close);
    lua_setfield(L, -2, "__close");
  }
  lua_setmetatable(L, AT_BOUNDARY);
  lua_toclose(L, AT_BOUNDARY);
  connection->task = (Task *)loop->current->origin;
  loop->current->is_connection = true;
  lua_pushvalue(L, AT_BOUNDARY);
  boundary_enter(L, loop);
  for (int i = AT_FUNCTION; i <= AT_PEER; i++)
    lua_pushvalue(L, i);
  lua_callk(L, 2, 0, 0, return_nothing);
  return 0;
}

// By way of `assert` an error is only text. So it must also fit what has become of the socket.
bool connection_explains_error(lua_State *L, Boundary *connection, const Handle *origin) {
  static const int RESETS[] = {EPIPE, ECONNRESET, ENOTCONN, ETIMEDOUT};
  if (lua_type(L, -1) != LUA_TSTRING) return false;
  const char *message = lua_tostring(L, -1);
  look_at_peer(connection);
  for (size_t i = 0; connection->has_peer_reset && i < sizeof RESETS / sizeof *RESETS; i++)
    if (strstr(message, error_text(RESETS[i]).reason)) return true;
  // A heartbeat has no other way to end, whichever side hung up.
  bool is_heartbeat = origin && origin->kind == KIND_TIMER && timer_repeats(origin);
  return stream_of(connection)->is_closed &&
         (connection->has_peer_left || connection->task || is_heartbeat) &&
         (strstr(message, "the stream is closed") || strstr(message, "the stream was closed"));
}

static int count_waits_for_input(const Stream *stream) {
  if (stream->is_closed) return 0;
  int count = 0;
  for (const Link *at = stream->readers.next; at != &stream->readers; at = at->next)
    count++;
  const Link *listeners = &stream->endpoint.poller->listeners;
  for (const Link *at = listeners->next; at != listeners; at = at->next) {
    const FdListener *listener = CONTAINER(at, FdListener, sibling);
    count += listener != &stream->reading && listener->wanted & FD_READ;
  }
  return count;
}

// A connection is idle if it waits for its peer's input, and the rest of it only for other tasks.
static bool is_any_at_work(Loop *loop) {
  for (const Link *at = loop->fibers.next; at != &loop->fibers; at = at->next) {
    const Fiber *fiber = CONTAINER(at, Fiber, sibling);
    Boundary *boundary = boundary_of(fiber);
    if (boundary && boundary->task) boundary->working += !fiber->is_parked || fiber->awaits_event;
  }
  bool is_at_work = false;
  for (const Link *at = loop->fibers.next; at != &loop->fibers; at = at->next) {
    const Fiber *fiber = CONTAINER(at, Fiber, sibling);
    Boundary *connection = fiber->is_connection ? boundary_of(fiber) : NULL;
    if (!connection || !connection->task) continue;
    int waits = count_waits_for_input(stream_of(connection));
    is_at_work |= waits == 0 || connection->working > waits;
    connection->working = 0;
  }
  return is_at_work;
}

static bool is_any_open(Loop *loop) {
  for (const Link *at = loop->fibers.next; at != &loop->fibers; at = at->next)
    if (CONTAINER(at, Fiber, sibling)->is_connection) return true;
  return false;
}

enum { AT_DEADLINE = 1, AT_COUNTS_IDLE };

// Looking now and then costs the connections themselves nothing.
static int await_step(lua_State *L, Loop *loop, Fiber *fiber) {
  bool must_wait = loop->requests_in_flight > 0 ||
                   (lua_toboolean(L, AT_COUNTS_IDLE) ? is_any_open : is_any_at_work)(loop);
  if (!must_wait || loop_now(loop) >= (Nanos)lua_tointeger(L, AT_DEADLINE)) return 0;
  if (wait_park(L, fiber, WAIT_FOR_EVENT, await_step)) wait_set_timer(fiber, LOOK_INTERVAL);
  return WAITING;
}

static int await(lua_State *L, bool counts_idle) {
  Loop *loop = loop_of(L);
  Nanos deadline = nanos_add(loop_now(loop), check_duration(L, 1, "limit"));
  lua_settop(L, 0);
  lua_pushinteger(L, (lua_Integer)deadline);
  lua_pushboolean(L, counts_idle);
  // Connections that were accepted last have yet to start.
  return wait_finish(L, loop, loop->current, wait_for_others(L, loop->current, await_step));
}

int connections_await_work(lua_State *L) {
  return await(L, false);
}

static int l_await_connections(lua_State *L) {
  return await(L, true);
}

const luaL_Reg CONNECTION_INTERNALS[] = {{"await_connections", l_await_connections}, {NULL, NULL}};
