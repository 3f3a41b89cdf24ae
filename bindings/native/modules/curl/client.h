// libcurl's multi interface on libuv. It works inside libuv's callbacks, and so runs no Lua. Its
// timer is libuv's, since the network keeps real time even when the loop's clock is virtual.
#pragma once

#include <curl/curl.h>
#include <stdbool.h>
#include <uv.h>

typedef struct {
  CURLM *multi; // NULL when unused for a while
  uv_timer_t timer, idle_timer;
  long transfer_count, orphan_count;
  void (*on_done)(CURL *easy, CURLcode result); // must call client_remove
} Client;

void client_open(Client *client, uv_loop_t *uv, void (*on_done)(CURL *, CURLcode));

// It must have no transfers, and its memory must last until libuv has run once more.
void client_close(Client *client);

// False when memory or fds have run out.
bool client_add(Client *client, CURL *easy);
void client_remove(Client *client, CURL *easy);

// Removing a transfer during its name look-up waits for that, unless libcurl can let it go. An
// older one's transfer is handed over instead: it connects to nothing, and is freed when it fails.
#define CLIENT_CAN_LEAVE_LOOKUP CURL_AT_LEAST_VERSION(7, 87, 0)
void client_adopt_orphan(Client *client, CURL *easy);

// Does now what is due, such as starting a transfer that was just added. It may call on_done.
void client_work(Client *client);
