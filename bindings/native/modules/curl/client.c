#include "native/modules/curl/client.h"

#include <stdlib.h>

// libcurl reuses no connection that has been idle this long, but would keep it open.
enum { IDLE_MILLISECONDS = 120000, SPARE_CONNECTIONS = 64 };

typedef struct {
  uv_poll_t poll;
  curl_socket_t fd;
} Socket;

static void end_transfer(Client *client, CURL *easy, CURLcode result) {
  char *owner = NULL;
  curl_easy_getinfo(easy, CURLINFO_PRIVATE, &owner);
  if (owner) {
    client->on_done(easy, result);
    return;
  }
  client->orphan_count--;
  client_remove(client, easy);
  curl_easy_cleanup(easy);
}

static void act(Client *client, curl_socket_t fd, int events) {
  int count = 0;
  curl_multi_socket_action(client->multi, fd, events, &count);
  for (const CURLMsg *message; (message = curl_multi_info_read(client->multi, &count));)
    if (message->msg == CURLMSG_DONE)
      end_transfer(client, message->easy_handle, message->data.result);
}

static void on_poll(uv_poll_t *poll, int status, int events) {
  Socket *socket = (Socket *)poll;
  if (status < 0) { // libuv has stopped polling, and the read or write will tell why
    events = UV_READABLE | UV_WRITABLE;
    uv_poll_start(poll, events, on_poll);
  }
  act(poll->data, socket->fd,
      (events & UV_READABLE ? CURL_CSELECT_IN : 0) | (events & UV_WRITABLE ? CURL_CSELECT_OUT : 0));
}

static void free_socket(uv_handle_t *poll) {
  free(poll);
}

static Socket *add_socket(Client *client, curl_socket_t fd) {
  Socket *socket = malloc(sizeof *socket);
  if (!socket || uv_poll_init(client->timer.loop, &socket->poll, fd)) {
    free(socket);
    return NULL;
  }
  socket->fd = fd;
  socket->poll.data = client;
  curl_multi_assign(client->multi, fd, socket);
  return socket;
}

static int set_interest(CURL *easy, curl_socket_t fd, int what, void *client, void *known) {
  (void)easy;
  if (what == CURL_POLL_REMOVE) {
    if (known) uv_close(known, free_socket);
    return 0;
  }
  // To report a failure would end every transfer. Unpolled, this one alone times out.
  Socket *socket = known ? known : add_socket(client, fd);
  int events = (what & CURL_POLL_IN ? UV_READABLE : 0) | (what & CURL_POLL_OUT ? UV_WRITABLE : 0);
  if (socket) uv_poll_start(&socket->poll, events, on_poll);
  return 0;
}

void client_work(Client *client) {
  act(client, CURL_SOCKET_TIMEOUT, 0);
}

static void on_timer(uv_timer_t *timer) {
  uv_stop(timer->loop); // or libuv might go on to sleep, with a task now ready
  client_work(timer->data);
}

static int set_timer(CURLM *multi, long milliseconds, void *data) {
  (void)multi;
  uv_timer_t *timer = &((Client *)data)->timer;
  if (milliseconds < 0) return uv_timer_stop(timer);
  if (milliseconds > 0) uv_update_time(timer->loop);
  // libuv rounds down, and libcurl does not ask again for a deadline that it has asked for.
  return uv_timer_start(timer, on_timer, (uint64_t)milliseconds + (milliseconds > 0), 0);
}

static void drop_connections(uv_timer_t *idle_timer) {
  Client *client = idle_timer->data;
  curl_multi_cleanup(client->multi);
  client->multi = NULL;
  uv_timer_stop(&client->timer);
}

void client_open(Client *client, uv_loop_t *uv, void (*on_done)(CURL *, CURLcode)) {
  *client = (Client){.on_done = on_done};
  uv_timer_init(uv, &client->timer);
  uv_timer_init(uv, &client->idle_timer);
  client->timer.data = client->idle_timer.data = client;
}

void client_close(Client *client) {
  if (!client->orphan_count) drop_connections(&client->idle_timer); // or it would wait for them
  uv_close((uv_handle_t *)&client->timer, NULL);
  uv_close((uv_handle_t *)&client->idle_timer, NULL);
}

static CURLM *new_multi(Client *client) {
  CURLM *multi = curl_multi_init();
  if (!multi) return NULL;
  curl_multi_setopt(multi, CURLMOPT_SOCKETFUNCTION, set_interest);
  curl_multi_setopt(multi, CURLMOPT_SOCKETDATA, client);
  curl_multi_setopt(multi, CURLMOPT_TIMERFUNCTION, set_timer);
  curl_multi_setopt(multi, CURLMOPT_TIMERDATA, client);
  return multi;
}

bool client_add(Client *client, CURL *easy) {
  if (!client->multi) client->multi = new_multi(client);
  if (!client->multi || curl_multi_add_handle(client->multi, easy)) return false;
  client->transfer_count++;
  // libcurl's own bound shrinks as transfers end, and closes what the next would have used.
  curl_multi_setopt(client->multi, CURLMOPT_MAXCONNECTS,
                    client->transfer_count + SPARE_CONNECTIONS);
  uv_timer_stop(&client->idle_timer);
  return true;
}

void client_remove(Client *client, CURL *easy) {
  curl_multi_remove_handle(client->multi, easy);
  if (--client->transfer_count == 0)
    uv_timer_start(&client->idle_timer, drop_connections, IDLE_MILLISECONDS, 0);
}

static curl_socket_t refuse_socket(void *data, curlsocktype purpose,
                                   struct curl_sockaddr *address) {
  (void)data, (void)purpose, (void)address;
  return CURL_SOCKET_BAD;
}

void client_adopt_orphan(Client *client, CURL *easy) {
  static const CURLoption POINTERS[] = {CURLOPT_PRIVATE, CURLOPT_ERRORBUFFER, CURLOPT_HTTPHEADER,
                                        CURLOPT_RESOLVER_START_FUNCTION};
  for (size_t i = 0; i < sizeof POINTERS / sizeof *POINTERS; i++)
    (curl_easy_setopt)(easy, POINTERS[i], NULL);
  curl_easy_setopt(easy, CURLOPT_OPENSOCKETFUNCTION, refuse_socket);
  curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT, 24L * 60 * 60); // to time out would wait too
  client->orphan_count++;
}
