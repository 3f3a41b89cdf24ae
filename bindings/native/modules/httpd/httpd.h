// evhost.httpd: what an HTTP server does for every request. evhost/http/server.lua is the rest.
//
// An idle Connection is only a socket and a deadline. When it turns readable, it borrows an
// Exchange, which has the stream and the parser, and a fiber on which server.lua's loop asks for
// requests and gives replies. It hands both back when it has nothing more to read.
#pragma once

#include "core/http/message.h"
#include "core/http/router.h"
#include "native/loop/extension.h"
#include "native/net/server.h"

typedef struct Exchange Exchange;

// A Unix socket's peer has no name worth keeping.
typedef union {
  struct sockaddr any;
  struct sockaddr_in6 ip6;
} Peer;

// One http.serve.
typedef struct {
  Acceptor acceptor;
  Loop *loop;
  Anchor self; // until it has stopped, and its connections have ended
  Group *owner;
  LayerMaker *tls;
  Router router;
  size_t max_head, max_body;
  Nanos head_timeout, body_timeout, idle_timeout, send_timeout;
  Link connections;
  Exchange *spares;
  int spare_count;
  bool has_stopped;
} Site;

enum { SITE_SERVE = 1, SITE_ROUTES, SITE_TLS, SITE_VALUES = SITE_TLS };

typedef struct {
  FdListener listener;
  Deadline deadline; // while it is idle, and for a streamed reply's own use
  Link sibling;
  Site *site;
  Exchange *exchange; // NULL while it is idle
  Peer peer;
  bool has_served, has_last_chance;
} Connection;

typedef struct {
  Exchange *exchange; // NULL once its reply has ended
  Head head;
  Peer peer;
  uint64_t allowed; // RouteMatch's
  Span open_part;   // of the path, which its route left to the client; NULL for none
  char text[];      // of the head
} Request;

enum { REQUEST_PARAMS = 1, REQUEST_QUERY, REQUEST_HEADERS, REQUEST_FIELDS };
enum { REQUEST_VALUES = REQUEST_FIELDS };

typedef enum {
  REPLY_NONE,     // nothing of it has been sent
  REPLY_SIZED,    // its head gave a length
  REPLY_STREAMED, // pieces follow for as long as the handler runs
  REPLY_EVENTS,   // the same, with no end of its own
  REPLY_UPGRADED, // the stream is another protocol's
  REPLY_ENDED
} ReplyState;

struct Exchange {
  Anchor self;
  Site *site;
  Exchange *next_spare;
  Connection *connection; // NULL once its socket is closed
  Stream *stream;
  Fiber *fiber;
  Request *request;
  Message message;
  Nanos deadline;      // for the head, or the next part of the body; 0 until there is need
  size_t body_checked; // how much of the body there was when that was set
  Nanos idle_until;    // when the connection's own deadline was due; 0 once a request has come
  ReplyState reply;
  bool keeps_alive, has_reply_body, is_chunked, has_peer_ended, goes_idle;
  Buffer reply_head;
  uint64_t offset, end; // in the text or file that is being sent
};

enum {
  EXCHANGE_SERVE = 1,
  EXCHANGE_ROUTES,
  EXCHANGE_SITE,
  EXCHANGE_STREAM,
  EXCHANGE_ON_END, // of an upgrade
  EXCHANGE_REQUEST,
  EXCHANGE_VALUES = EXCHANGE_REQUEST
};

// Every function of the module has these.
enum { UP_LOOP = 1, UP_REQUEST_METATABLE, UP_REQUEST_INDEX, UP_ENCODE, UP_COUNT = UP_ENCODE };

#define SITE_TYPE "evhost.httpd.site"
#define EXCHANGE_TYPE "evhost.httpd.exchange"
#define FILE_TYPE "evhost.httpd.file"

// Exchanges never reach a script, so their type needs no check.
static inline Exchange *exchange_at(lua_State *L, int index) {
  return lua_touserdata(L, index);
}

static inline bool exchange_is_broken(const Exchange *exchange) {
  return exchange->stream->is_closed || exchange->stream->write_error;
}

static inline Span span_at(lua_State *L, int index) {
  Span span;
  span.bytes = lua_tolstring(L, index, &span.length);
  return span;
}

// site.c
extern const luaL_Reg SITE_FUNCTIONS[], SITE_METAMETHODS[];

// Lets go of a site that has stopped, if nothing is left of it.
void site_settle(Site *site);

// connection.c
void connection_accept(Loop *loop, Acceptor *acceptor, int fd, const SocketAddress *peer);

// Its site has stopped.
void connection_retire(Connection *connection);

// Waits for the next request until `deadline`.
void connection_go_idle(Connection *connection, Nanos deadline);

// Frees it, and leaves its socket to the stream.
void connection_let_go(Connection *connection);

// exchange.c
extern const luaL_Reg EXCHANGE_METAMETHODS[];

// Takes an exchange and a fiber, and serves what the connection has sent.
void exchange_start(Loop *loop, Connection *connection);

// Tells the other protocol, if there is one and it has not been told, how its handler has ended.
void exchange_end_upgrade(lua_State *L, Exchange *exchange, const char *outcome);

// Cuts the request off from the exchange, which is at index 1.
void exchange_forget_request(lua_State *L, Exchange *exchange);

// input.c
extern const luaL_Reg INPUT_FUNCTIONS[];

// request.c
extern const luaL_Reg REQUEST_FUNCTIONS[], REQUEST_METAMETHODS[];

// Fills the table on top of the stack, which becomes UP_REQUEST_INDEX.
void request_add_fields(lua_State *L);

// Takes the head that the exchange at index 1 has read. Pushes the handler, and the request.
void request_push(lua_State *L, Exchange *exchange);

Request *request_check(lua_State *L, int index);

// reply.c
extern const luaL_Reg REPLY_FUNCTIONS[];

// Adds to the stream's output, or marks the stream as failed if memory has run out.
void reply_append(Exchange *exchange, Span bytes);

// The whole reply is in the output, or sent.
void reply_end(Exchange *exchange);

// Sends up to `length` bytes from the exchange's `offset`. Returns a count, or a negated errno.
typedef ssize_t (*SendPart)(lua_State *L, Exchange *exchange, size_t length);

// A wait's step that sends from `offset` to `end`, and ends the reply.
int reply_send_rest(lua_State *L, Fiber *fiber, Exchange *exchange, SendPart send, WaitStep next);

// A short reply of our own, after which the connection closes.
void reply_refuse(lua_State *L, Exchange *exchange, int status, const char *problem);

// reply_head.c
#define UNKNOWN_LENGTH UINT64_MAX

// Adds a reply's head to the output, or raises and adds nothing. `headers` is the index of the
// handler's table, or 0. `type` is the Content-Type unless that has one.
void reply_head_write(lua_State *L, Exchange *exchange, int status, int headers, const char *type,
                      uint64_t length);

void reply_head_push_date(lua_State *L, time_t time);

// reply_stream.c
extern const luaL_Reg REPLY_STREAM_FUNCTIONS[];

// The connection is readable while the reply streams.
void reply_stream_on_input(Exchange *exchange);

// Sends the mark of its end.
void reply_stream_end(Exchange *exchange);

// file.c
extern const luaL_Reg FILE_FUNCTIONS[], FILE_METAMETHODS[];
