// A connection between its requests.
#include <stdlib.h>

#include "native/io/watch.h"
#include "native/modules/httpd/httpd.h"

// When the server closes, a client that has only just connected, or had a reply, may be sending.
// To close under it would lose a request at each reload, so it has this long from then.
static const Nanos LAST_CHANCE = 250 * MILLISECOND;

static void give_last_chance(Connection *connection, bool has_it) {
  Loop *loop = connection->site->loop;
  if (has_it == connection->has_last_chance) return;
  connection->has_last_chance = has_it;
  (has_it ? server_begin_work : server_end_work)(loop);
  loop->references += has_it ? 1 : (size_t)-1;
  loop->event_sources += has_it ? 1 : (size_t)-1;
}

void connection_let_go(Connection *connection) {
  Site *site = connection->site;
  api->fd_detach(&connection->listener);
  if (connection->exchange) connection->exchange->connection = NULL;
  give_last_chance(connection, false);
  deadline_stop(&connection->deadline);
  list_remove(&connection->sibling);
  free(connection);
  if (!site->loop->is_closed) site_settle(site);
}

static void on_ready(FdTable *table, FdListener *listener, int events) {
  Connection *connection = CONTAINER(listener, Connection, listener);
  if (events == FD_CLOSED) {
    connection_let_go(connection);
  } else if (connection->exchange) {
    reply_stream_on_input(connection->exchange);
  } else {
    give_last_chance(connection, false);
    exchange_start(loop_of_fds(table), connection);
  }
}

static void close_idle(Loop *loop, Deadline *deadline) {
  (void)loop;
  Poller *poller = CONTAINER(deadline, Connection, deadline)->listener.poller;
  if (poller->layer) {
    poller->layer->class->end_output(poller->layer);
    api->endpoint_flush(&(Endpoint){.poller = poller});
  }
  api->fd_close(poller);
}

static void arm(Connection *connection, Nanos deadline) {
  Loop *loop = connection->site->loop;
  connection->deadline.expire = close_idle;
  connection->deadline.node.order = loop_next_order(loop) | ORDER_IS_DEADLINE;
  api->timer_queue_arm(loop->timers, &connection->deadline.node, deadline);
}

static void retire_idle(Connection *connection) {
  const Site *site = connection->site;
  Nanos deadline = connection->deadline.node.deadline;
  Nanos timeout = connection->has_served ? site->idle_timeout : site->head_timeout;
  Nanos now = loop_now(site->loop);
  Nanos idle_since = deadline == NEVER || deadline < timeout ? now : deadline - timeout;
  Nanos end = idle_since + LAST_CHANCE;
  // Even so the loop polls once more, and finds a request that has just come.
  if (end <= now) end = now + 1;
  arm(connection, end < deadline ? end : deadline);
  give_last_chance(connection, true);
}

void connection_go_idle(Connection *connection, Nanos deadline) {
  arm(connection, deadline);
  api->fd_want(&connection->listener, FD_READ);
  if (connection->site->has_stopped) retire_idle(connection);
}

void connection_retire(Connection *connection) {
  Exchange *exchange = connection->exchange;
  Loop *loop = connection->site->loop;
  if (!exchange && connection->site->owner) { // no handler may outlive that run or test
    api->fd_want(&connection->listener, 0);
    arm(connection, loop_now(loop));
    give_last_chance(connection, true);
  } else if (!exchange) {
    retire_idle(connection);
  } else if (exchange->reply == REPLY_EVENTS) {
    api->wait_cancel(loop, exchange->fiber);
  } else if (exchange->reply == REPLY_UPGRADED) {
    exchange->stream->is_retiring = true;
    api->wait_wake_all(loop, &exchange->stream->readers);
  }
}

// With no memory for it, the client is dropped.
void connection_accept(Loop *loop, Acceptor *acceptor, int fd, const SocketAddress *peer) {
  Site *site = CONTAINER(acceptor, Site, acceptor);
  Poller *poller = NULL;
  if (api->fd_own_socket(&loop->fds, fd, &poller)) return;
  if (site->tls) poller->layer = site->tls->make(site->tls, fd);
  Connection *connection = site->tls && !poller->layer ? NULL : malloc(sizeof *connection);
  if (!connection) {
    api->fd_close(poller);
    return;
  }
  *connection = (Connection){.site = site, .peer.ip6 = peer->ip6};
  list_append(&site->connections, &connection->sibling);
  api->fd_attach(&connection->listener, poller, on_ready);
  arm(connection, nanos_add(loop_now(loop), site->head_timeout));
  api->fd_try_first(&connection->listener, FD_READ); // its request is most likely there
}
