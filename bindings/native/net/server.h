// A server accepts connections, and gives each a task. Cancelling it leaves those tasks running.
#pragma once

#include "core/net/address.h"
#include "native/loop/state.h"

// Takes a server's connections in C, with no stream and no task. `serve` takes one as a light
// userdata, in place of a function. Neither call may run Lua or raise.
typedef struct Acceptor {
  void (*accept)(Loop *loop, struct Acceptor *acceptor, int fd, const SocketAddress *peer);
  void (*stop)(Loop *loop, struct Acceptor *acceptor); // once: the server has closed, or failed
} Acceptor;

// Around work on such a connection, which a shutdown and a retiring worker then wait for.
static inline void server_begin_work(Loop *loop) {
  loop->requests_in_flight++;
}

static inline void server_end_work(Loop *loop) {
  loop->requests_in_flight--;
}

extern const HandleClass SERVER_CLASS;
extern const luaL_Reg SERVER_INTERNALS[];
