// evhost.datagram: the system calls behind ev.udp, none of which blocks. Addresses are numeric
// text. A failure is nil, the reason and the code; false means that the call would have to wait.
#include <lauxlib.h>
#include <string.h>
#include <unistd.h>

#include "core/net/address.h"
#include "native/modules/failure.h"

#define INBOX lua_upvalueindex(1)
#define LAST_PEER lua_upvalueindex(2) // as text

// The kernel lowers the queue to the most that it allows.
enum { LARGEST_DATAGRAM = 65535, WANTED_QUEUE = 8 << 20 };

typedef struct {
  SocketAddress last_peer;
  char bytes[LARGEST_DATAGRAM];
} Inbox;

static int push_error(lua_State *L, int error) {
  if (error != EAGAIN) return push_errno_failure(L, error);
  lua_pushboolean(L, false);
  return 1;
}

static void check_address(lua_State *L, int index, Address *address) {
  size_t length;
  const char *text = luaL_checklstring(L, index, &length);
  const char *problem = address_parse(text, length, address);
  if (problem) luaL_argerror(L, index, problem);
}

static void push_address(lua_State *L, const SocketAddress *address) {
  char text[ADDRESS_TEXT_SIZE];
  address_format(address, text);
  lua_pushstring(L, text);
}

// bind(address) -> fd
static int l_bind(lua_State *L) {
  Address address;
  check_address(L, 1, &address);
  int family = address.socket.any.sa_family;
  int fd = socket(family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (fd < 0) return push_error(L, errno);
  (void)setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){WANTED_QUEUE}, sizeof(int));
  if (family == AF_INET6) (void)setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
  if (bind(fd, &address.socket.any, address.socket.size) < 0) {
    int error = errno;
    close(fd);
    return push_error(L, error);
  }
  lua_pushinteger(L, fd);
  return 1;
}

// send(fd, data, address) -> true
static int l_send(lua_State *L) {
  int fd = (int)luaL_checkinteger(L, 1);
  size_t size;
  const char *data = luaL_checklstring(L, 2, &size);
  Address to;
  check_address(L, 3, &to);
  if (sendto(fd, data, size, MSG_DONTWAIT, &to.socket.any, to.socket.size) < 0)
    return push_error(L, errno);
  lua_pushboolean(L, true);
  return 1;
}

// receive(fd) -> data, address
static int l_receive(lua_State *L) {
  int fd = (int)luaL_checkinteger(L, 1);
  Inbox *inbox = lua_touserdata(L, INBOX);
  SocketAddress peer = {.size = sizeof peer.local};
  ssize_t size = recvfrom(fd, inbox->bytes, LARGEST_DATAGRAM, MSG_DONTWAIT, &peer.any, &peer.size);
  if (size < 0) return push_error(L, errno);
  lua_pushlstring(L, inbox->bytes, (size_t)size);
  // Formatting an address takes nearly as long as the system call.
  if (peer.size != inbox->last_peer.size || memcmp(&peer, &inbox->last_peer, peer.size) != 0) {
    push_address(L, &peer);
    lua_replace(L, LAST_PEER);
    inbox->last_peer = peer;
  }
  lua_pushvalue(L, LAST_PEER);
  return 2;
}

__attribute__((visibility("default"))) int luaopen_evhost_datagram(lua_State *L) {
  static const luaL_Reg FUNCTIONS[] = {{"bind", l_bind}, {"send", l_send}, {NULL, NULL}};
  luaL_newlib(L, FUNCTIONS);
  Inbox *inbox = lua_newuserdatauv(L, sizeof *inbox, 0);
  inbox->last_peer.size = 0;
  lua_pushnil(L);
  lua_pushcclosure(L, l_receive, 2);
  lua_setfield(L, -2, "receive");
  return 1;
}
