#include "native/net/socket.h"

#include "core/net/lookup.h"
#include "core/net/socket.h"
#include "native/io/stream.h"
#include "native/loop/arguments.h"

static const char *parse(lua_State *L, Address *address) {
  size_t length = 0;
  const char *text = luaL_checklstring(L, 1, &length);
  return address_parse(text, length, address);
}

static Address check_address(lua_State *L) {
  Address address;
  const char *problem = parse(L, &address);
  if (problem) luaL_argerror(L, 1, problem);
  return address;
}

void socket_push_address(lua_State *L, const SocketAddress *address) {
  char text[ADDRESS_TEXT_SIZE];
  address_format(address, text);
  lua_pushstring(L, text);
}

// address_kind(text) -> "name" | "numeric" | nil, problem
static int l_address_kind(lua_State *L) {
  Address address;
  const char *problem = parse(L, &address);
  lua_pushstring(L, problem ? NULL : address.socket.size ? "numeric" : "name");
  lua_pushstring(L, problem);
  return 2;
}

// Opens the stream on top of the stack, with an fd or a negated errno.
static int return_stream(lua_State *L, Loop *loop, Stream *stream, int fd) {
  int error = fd < 0 ? -fd : stream_open(loop, stream, fd, STREAM_SOCKET);
  return error ? push_failure(L, NULL, error) : 1;
}

// begin_lookup(address) -> a stream, which gives what lookup.h says
static int l_begin_lookup(lua_State *L) {
  Loop *loop = loop_of(L);
  Address address = check_address(L);
  Stream *stream = stream_new(L, loop);
  return return_stream(L, loop, stream, lookup_start(&address));
}

// begin_connect(numeric_address) -> a stream, for end_connect once it is writable
static int l_begin_connect(lua_State *L) {
  Loop *loop = loop_of(L);
  Address address = check_address(L);
  Stream *stream = stream_new(L, loop);
  return return_stream(L, loop, stream, socket_connect(&address.socket));
}

static int l_end_connect(lua_State *L) {
  int error = socket_error(stream_check(L, loop_of(L))->endpoint.poller->fd);
  lua_settop(L, 1);
  return error ? push_failure(L, NULL, error) : 1;
}

// bind(numeric_address) -> the fd of a listening socket
static int l_bind(lua_State *L) {
  Address address = check_address(L);
  int fd = socket_listen(&address.socket);
  if (fd < 0) return push_failure(L, NULL, -fd);
  lua_pushinteger(L, fd);
  return 1;
}

// remove_stale_socket(address), for whoever has closed what bind gave
static int l_remove_stale_socket(lua_State *L) {
  Address address = check_address(L);
  socket_remove_stale(&address.socket);
  return 0;
}

static int push_end(lua_State *L, const char *what, int (*get)(int, SocketAddress *)) {
  check_no_more(L, 1);
  SocketAddress address;
  int error = get(stream_check(L, loop_of(L))->endpoint.poller->fd, &address);
  if (error) return push_failure(L, what, error);
  socket_push_address(L, &address);
  return 1;
}

int stream_address(lua_State *L) {
  return push_end(L, "address", socket_own_address);
}

int stream_peer(lua_State *L) {
  return push_end(L, "peer", socket_peer_address);
}

static int return_all(lua_State *L, int status, lua_KContext context) {
  (void)status, (void)context;
  return lua_gettop(L);
}

// Hands a method's arguments to the function of that name in evhost.net.
static int call_in_lua(lua_State *L, const char *name) {
  lua_getglobal(L, "require");
  lua_pushliteral(L, "evhost.net");
  lua_call(L, 1, 1);
  lua_getfield(L, -1, name);
  lua_insert(L, 1);
  lua_pop(L, 1);
  lua_callk(L, lua_gettop(L) - 1, LUA_MULTRET, 0, return_all);
  return lua_gettop(L);
}

int stream_starttls(lua_State *L) {
  const Stream *stream = stream_check(L, loop_of(L));
  if (!lua_isnoneornil(L, 2)) luaL_checktype(L, 2, LUA_TTABLE);
  check_no_more(L, 2);
  if (!stream->endpoint.is_socket) return luaL_error(L, "TLS needs a socket");
  if (stream->endpoint.poller->layer) return luaL_error(L, "the stream has TLS already");
  return call_in_lua(L, "starttls");
}

int stream_certificate(lua_State *L) {
  const Stream *stream = stream_check(L, loop_of(L));
  check_no_more(L, 1);
  if (stream->endpoint.poller->layer) return call_in_lua(L, "certificate");
  lua_pushnil(L);
  return 1;
}

const luaL_Reg SOCKET_INTERNALS[] = {{"address_kind", l_address_kind},
                                     {"begin_lookup", l_begin_lookup},
                                     {"begin_connect", l_begin_connect},
                                     {"end_connect", l_end_connect},
                                     {"bind", l_bind},
                                     {"remove_stale_socket", l_remove_stale_socket},
                                     {NULL, NULL}};
