// Lends exchanges to connections, and takes them back.
#include "native/modules/httpd/httpd.h"

enum { MOST_SPARES = 64, READ_SIZE = 16 << 10, LARGEST_SPARE_BUFFER = 64 << 10 };

static void add_spare(Site *site, Exchange *exchange) {
  exchange->next_spare = site->spares;
  site->spares = exchange;
  site->spare_count++;
}

static Exchange *create(lua_State *L, Site *site) {
  Loop *loop = site->loop;
  anchor_push(&loop->anchors, site->self, L);
  Exchange *exchange = lua_newuserdatauv(L, sizeof *exchange, EXCHANGE_VALUES);
  *exchange = (Exchange){.site = site};
  exchange->message.max_head = site->max_head;
  exchange->message.max_body = site->max_body;
  luaL_setmetatable(L, EXCHANGE_TYPE);
  lua_getiuservalue(L, -2, SITE_SERVE);
  lua_setiuservalue(L, -2, EXCHANGE_SERVE);
  lua_getiuservalue(L, -2, SITE_ROUTES);
  lua_setiuservalue(L, -2, EXCHANGE_ROUTES);
  lua_insert(L, -2);
  lua_setiuservalue(L, -2, EXCHANGE_SITE);
  exchange->stream = api->stream_new(L, loop);
  exchange->stream->patience = site->send_timeout;
  lua_setiuservalue(L, -2, EXCHANGE_STREAM);
  exchange->self = api->anchor_add(&loop->anchors, L);
  return exchange;
}

static Exchange *take(Site *site) {
  Exchange *exchange = site->spares;
  if (!exchange) return create(site->loop->dispatcher, site);
  site->spares = exchange->next_spare;
  site->spare_count--;
  return exchange;
}

void exchange_start(Loop *loop, Connection *connection) {
  Site *site = connection->site;
  Exchange *exchange = take(site);
  connection->exchange = exchange;
  exchange->connection = connection;
  exchange->idle_until = connection->deadline.node.deadline;
  exchange->deadline = connection->has_served ? 0 : exchange->idle_until;
  exchange->reply = REPLY_NONE;
  exchange->goes_idle = exchange->has_peer_ended = false;
  message_begin(&exchange->message);
  deadline_stop(&connection->deadline);
  api->fd_want(&connection->listener, 0);
  api->stream_adopt(exchange->stream, connection->listener.poller);
  exchange->stream->read_size = READ_SIZE;
  server_begin_work(loop);

  exchange->fiber = api->fiber_take(loop, NULL, site->owner);
  lua_State *thread = exchange->fiber->thread;
  anchor_push(&loop->anchors, exchange->self, thread);
  lua_getiuservalue(thread, -1, EXCHANGE_SERVE);
  lua_insert(thread, -2);
  api->fiber_start(loop, exchange->fiber);
}

static void leave_connection(Loop *loop, Exchange *exchange) {
  Connection *connection = exchange->connection;
  Stream *stream = exchange->stream;
  if (!connection) return;
  connection->exchange = NULL;
  exchange->connection = NULL;
  if (exchange->goes_idle) {
    api->stream_release(stream);
    if (stream->input.capacity > LARGEST_SPARE_BUFFER) buffer_free(&stream->input);
    Nanos until = exchange->idle_until;
    connection_go_idle(connection,
                       until ? until : nanos_add(loop_now(loop), exchange->site->idle_timeout));
    return;
  }
  connection_let_go(connection);
  stream->drains |= !exchange->message.is_complete || buffer_length(&stream->input) > 0;
  api->stream_close(loop, stream);
}

void exchange_end_upgrade(lua_State *L, Exchange *exchange, const char *outcome) {
  if (exchange->reply != REPLY_UPGRADED || lua_getiuservalue(L, 1, EXCHANGE_ON_END) == LUA_TNIL)
    return;
  lua_pushnil(L);
  lua_setiuservalue(L, 1, EXCHANGE_ON_END);
  lua_pushstring(L, outcome);
  lua_pcall(L, 1, 0, 0); // the stream is closed in any case
}

// However the fiber ends, this gives the connection back or closes it.
static int l_close(lua_State *L) {
  Loop *loop = loop_of(L);
  Exchange *exchange = exchange_at(L, 1);
  Site *site = exchange->site;
  if (exchange->reply == REPLY_EVENTS) reply_stream_end(exchange);
  exchange_end_upgrade(L, exchange, "cancelled");
  if (exchange->request && exchange->reply == REPLY_NONE) // cancelled, or it has yielded
    reply_refuse(L, exchange, exchange->fiber->must_stop ? 503 : 500, "the handler was stopped");
  if (exchange->request) exchange_forget_request(L, exchange);
  leave_connection(loop, exchange);
  server_end_work(loop);
  bool is_stream_free = !exchange->stream->endpoint.poller && exchange->reply != REPLY_UPGRADED;
  if (is_stream_free && site->spare_count < MOST_SPARES && !site->has_stopped)
    add_spare(site, exchange);
  else
    api->anchor_drop(&loop->anchors, &exchange->self);
  return 0;
}

void exchange_forget_request(lua_State *L, Exchange *exchange) {
  exchange->request->exchange = NULL;
  exchange->request = NULL;
  lua_pushnil(L);
  lua_setiuservalue(L, 1, EXCHANGE_REQUEST);
  if (exchange->message.body.bytes) buffer_free(&exchange->message.body);
  // Tasks that the handler left behind, to tell them so.
  Stream *stream = exchange->stream;
  if (!list_is_empty(&stream->readers)) api->wait_wake_all(stream->loop, &stream->readers);
  if (!list_is_empty(&stream->writers)) api->wait_wake_all(stream->loop, &stream->writers);
}

static int l_gc(lua_State *L) {
  Exchange *exchange = exchange_at(L, 1);
  buffer_free(&exchange->message.body);
  buffer_free(&exchange->reply_head);
  return 0;
}

const luaL_Reg EXCHANGE_METAMETHODS[] = {{"__close", l_close}, {"__gc", l_gc}, {NULL, NULL}};
