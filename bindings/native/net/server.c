#include "native/net/server.h"

#include <errno.h>
#include <stdio.h>

#include "core/log/log_line.h"
#include "core/loop/error_text.h"
#include "core/net/socket.h"
#include "native/io/stream.h"
#include "native/io/watch.h"
#include "native/loop/arguments.h"
#include "native/loop/handle.h"
#include "native/net/connection.h"
#include "native/net/socket.h"
#include "native/tasks/group.h"

// A few at a time, so that processes which share the socket each get some.
enum { ACCEPTS_PER_TURN = 16 };
static const Nanos PAUSE = 50 * MILLISECOND, WARNING_INTERVAL = 60 * SECOND;

typedef struct {
  Handle handle;      // its user value is the script's function
  Acceptor *acceptor; // or this takes the connections
  FdListener listener;
  Deadline pause;
  Nanos quiet_until;
  SocketAddress address;
} Server;

static void resume_accepting(Loop *loop, Deadline *pause) {
  (void)loop;
  fd_want(&CONTAINER(pause, Server, pause)->listener, FD_READ);
}

// The socket stays readable, so to go on polling it would spin. Clients wait in the backlog.
static void pause_accepting(Loop *loop, Server *server, int error) {
  fd_want(&server->listener, 0);
  deadline_start(loop, &server->pause, PAUSE, resume_accepting);
  if (clock_now() < server->quiet_until) return;
  server->quiet_until = clock_now() + WARNING_INTERVAL;
  char address[ADDRESS_TEXT_SIZE];
  char message[3 * ADDRESS_TEXT_SIZE];
  address_format(&server->address, address);
  (void)snprintf(message, sizeof message, "cannot accept connections on %s for now: %s", address,
                 error_text(error).reason);
  log_event("warn", message, NULL);
}

static int accept_from(const Server *server, SocketAddress *peer) {
  *peer = (SocketAddress){.size = sizeof peer->local};
  return accept4(server->listener.poller->fd, &peer->any, &peer->size,
                 SOCK_NONBLOCK | SOCK_CLOEXEC);
}

static int accept_for_acceptor(Loop *loop, Server *server) {
  SocketAddress peer;
  int fd = accept_from(server, &peer);
  if (fd < 0) return errno;
  server->acceptor->accept(loop, server->acceptor, fd, &peer);
  return 0;
}

// The server is at index 1. Anything that allocates may run a finalizer that cancels it.
static int accept_one(lua_State *L, Loop *loop, Server *server) {
  loop_push_function(L, loop, connection_run);
  lua_getiuservalue(L, 1, 1);
  Stream *stream = stream_new(L, loop);
  if (!server->listener.poller) return EAGAIN;
  SocketAddress peer;
  int fd = accept_from(server, &peer);
  int error = fd < 0 ? errno : stream_open(loop, stream, fd, STREAM_SOCKET);
  if (error) return error;
  socket_push_address(L, &peer);
  task_spawn(L, loop, group_owner_of(loop, &server->handle), 2);
  return 0;
}

static void stop(Loop *loop, Server *server) {
  Acceptor *acceptor = server->acceptor;
  server->acceptor = NULL;
  deadline_stop(&server->pause);
  if (acceptor) acceptor->stop(loop, acceptor);
  handle_stop(loop, &server->handle);
}

static void on_connection(FdTable *table, FdListener *listener, int events) {
  Loop *loop = loop_of_fds(table);
  Server *server = CONTAINER(listener, Server, listener);
  if (events == FD_CLOSED) {
    stop(loop, server);
    return;
  }
  lua_State *L = loop->dispatcher;
  anchor_push(&loop->anchors, server->handle.anchor, L);
  int error = 0;
  for (int i = 0; i < ACCEPTS_PER_TURN && (!error || error == ECONNABORTED); i++) {
    error = server->acceptor ? accept_for_acceptor(loop, server) : accept_one(L, loop, server);
    lua_settop(L, 1);
  }
  if (error && error != EAGAIN && error != ECONNABORTED) pause_accepting(loop, server, error);
  lua_settop(L, 0);
}

// serve(fd, fn) takes over a listening socket.
static int l_serve(lua_State *L) {
  Loop *loop = loop_of(L);
  int fd = check_fd(L, loop, 1);
  lua_settop(L, 2);
  Acceptor *acceptor = lua_islightuserdata(L, 2) ? lua_touserdata(L, 2) : NULL;
  Server *server = (Server *)handle_new(L, loop, KIND_SERVER, sizeof(Server), 1);
  lua_pushvalue(L, 2); // as it is: each connection has a boundary of its own
  lua_setiuservalue(L, -2, 1);
  handle_start(L, loop, &server->handle, -1);
  server->acceptor = acceptor;
  Poller *poller = NULL;
  int error = fd_own(&loop->fds, fd, false, &poller);
  if (error) {
    stop(loop, server);
    return push_failure(L, NULL, error);
  }
  socket_own_address(fd, &server->address);
  fd_attach(&server->listener, poller, on_connection);
  fd_want(&server->listener, FD_READ);
  if (loop->is_hosted) socket_raise_fd_limit();
  if (loop->exit_phase != EXIT_NONE) handle_cancel(loop, &server->handle);
  return 1;
}

static void cancel(Loop *loop, Handle *handle) {
  Server *server = (Server *)handle;
  if (server->listener.poller) fd_close(server->listener.poller);
  socket_remove_stale(&server->address); // which it is not while another process has the socket
  stop(loop, server);
}

static const char *describe(lua_State *L, Loop *loop, Handle *handle) {
  (void)loop;
  socket_push_address(L, &((Server *)handle)->address);
  return lua_pushfstring(L, "%s%s", lua_tostring(L, -1),
                         handle_is_active(handle) ? "" : ", inactive");
}

static int l_address(lua_State *L) {
  const Server *server = handle_check(L, loop_of(L), 1, KIND_SERVER);
  check_no_more(L, 1);
  socket_push_address(L, &server->address);
  return 1;
}

static int l_close(lua_State *L) {
  Loop *loop = loop_of(L);
  Handle *server = handle_check(L, loop, 1, KIND_SERVER);
  check_no_more(L, 1);
  handle_cancel(loop, server);
  return 0;
}

static const luaL_Reg METHODS[] = {{"address", l_address}, {"close", l_close}, {NULL, NULL}};

const HandleClass SERVER_CLASS = {.kind = KIND_SERVER,
                                  .name = "server",
                                  .methods = METHODS,
                                  .cancel = cancel,
                                  .describe = describe};

const luaL_Reg SERVER_INTERNALS[] = {{"serve", l_serve}, {NULL, NULL}};
