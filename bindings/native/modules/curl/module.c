// evhost.curl: a task waits for one transfer.
#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "native/modules/curl/transfer.h"

static const char MODULE_KEY[] = "evhost.curl";
static const char TRANSFER_TYPE[] = "evhost.curl.transfer";

enum { UP_LOOP = 1, UP_SESSION };
enum { AT_REQUEST = 1, AT_TRANSFER };
enum { MANY_TRANSFERS = 64 };

// Made after the loop and before any transfer, so Lua finalizes it between them.
typedef struct {
  Client client;
  bool is_closed;
} Session;

static void free_deadline(uv_handle_t *deadline) {
  free(deadline);
}

static void leave_client(Loop *loop, Fiber *fiber) {
  Transfer *transfer = fiber->subject;
  if (transfer->is_looking_up) {
    client_adopt_orphan(transfer->client, transfer->easy);
    transfer->easy = NULL;
  } else {
    client_remove(transfer->client, transfer->easy);
  }
  uv_close((uv_handle_t *)transfer->deadline, free_deadline);
  transfer->fiber = NULL;
  loop->clock_holds--;
}

static void end_transfer(Transfer *transfer, CURLcode result) {
  transfer->result = result;
  api->wait_wake(transfer->fiber->loop, transfer->fiber);
}

static void on_done(CURL *easy, CURLcode result) {
  char *transfer = NULL;
  curl_easy_getinfo(easy, CURLINFO_PRIVATE, &transfer);
  ((Transfer *)transfer)->is_looking_up = false;
  end_transfer((Transfer *)transfer, result);
}

// A busy libcurl now and then uses up its own timer just before the deadline, and waits for ever.
static void on_deadline(uv_timer_t *deadline) {
  Transfer *transfer = deadline->data;
  uv_stop(deadline->loop); // or libuv might go on to sleep, with a task now ready
  transfer_fail(transfer, ETIMEDOUT, "timed out with %zu bytes of the body received",
                transfer->received);
  end_transfer(transfer, CURLE_OPERATION_TIMEDOUT);
}

// False when memory or fds have run out.
static bool join_client(Loop *loop, Fiber *fiber, Transfer *transfer) {
  uv_timer_t *deadline = malloc(sizeof *deadline);
  if (!deadline || !client_add(transfer->client, transfer->easy)) {
    free(deadline);
    return false;
  }
  uv_timer_init(&loop->uv, deadline);
  deadline->data = transfer;
  uv_update_time(&loop->uv);
  double milliseconds = ceil(fmax(transfer->timeout, 0) * 1000) + 1; // libuv rounds the time down
  uv_timer_start(deadline, on_deadline, (uint64_t)fmin(milliseconds, 0x1p62), 0);
  transfer->deadline = deadline;
  transfer->fiber = fiber;
  fiber->subject = transfer;
  fiber->release = leave_client;
  loop->clock_holds++;
  return true;
}

static int close_transfer(lua_State *L) {
  Transfer *transfer = lua_touserdata(L, 1);
  Fiber *fiber = transfer->fiber;
  if (fiber) { // its coroutine, or all of Lua, is being closed
    fiber->release = NULL;
    leave_client(fiber->loop, fiber);
  }
  transfer_free(transfer);
  return 0;
}

static int finish(lua_State *L, Loop *loop, Fiber *fiber) {
  (void)loop, (void)fiber;
  return transfer_push_outcome(L, lua_touserdata(L, AT_TRANSFER));
}

// perform(request) -> response, status line, location | nil, reason, code
static int l_perform(lua_State *L) {
  Loop *loop = loop_of(L);
  Session *session = lua_touserdata(L, lua_upvalueindex(UP_SESSION));
  if (session->is_closed) return luaL_error(L, "the event loop is closed");
  luaL_checktype(L, AT_REQUEST, LUA_TTABLE);
  lua_settop(L, AT_REQUEST);
  Transfer *transfer = lua_newuserdatauv(L, sizeof *transfer, 0);
  *transfer = (Transfer){
      .client = &session->client, .upload_fd = -1, .download.fd = -1, .result = CURLE_FAILED_INIT};
  luaL_setmetatable(L, TRANSFER_TYPE);
  lua_toclose(L, AT_TRANSFER);
  if (loop->is_hosted && session->client.transfer_count == MANY_TRANSFERS)
    api->socket_raise_fd_limit();
  if (!transfer_prepare(L, transfer, AT_REQUEST)) return transfer_push_outcome(L, transfer);

  Fiber *fiber = loop->current;
  if (!api->wait_park(L, fiber, WAIT_FOR_EVENT, finish)) return api->wait_suspend(L, loop, fiber);
  if (join_client(loop, fiber, transfer)) {
    client_work(transfer->client); // in this task's time, which the loop rations
  } else {
    transfer_fail(transfer, ENOMEM, "not enough memory or fds");
    api->wait_wake(loop, fiber);
  }
  return api->wait_suspend(L, loop, fiber);
}

static int close_session(lua_State *L) {
  Session *session = lua_touserdata(L, 1);
  session->is_closed = true;
  client_close(&session->client);
  return 0;
}

// Pushes the upvalues of l_perform.
static void open_session(lua_State *L) {
  Loop *loop = extension_open(L);
  lua_pushlightuserdata(L, loop);
  Session *session = lua_newuserdatauv(L, sizeof *session, 0);
  lua_createtable(L, 0, 1);
  lua_pushcfunction(L, close_session);
  lua_setfield(L, -2, "__gc");
  lua_setmetatable(L, -2);
  session->is_closed = false;
  client_open(&session->client, &loop->uv, on_done);
}

__attribute__((visibility("default"))) int luaopen_evhost_curl(lua_State *L) {
  if (lua_getfield(L, LUA_REGISTRYINDEX, MODULE_KEY) != LUA_TNIL) return 1;
  if (curl_global_init(CURL_GLOBAL_DEFAULT)) return luaL_error(L, "cannot start libcurl");
  static const luaL_Reg CLOSERS[] = {
      {"__close", close_transfer}, {"__gc", close_transfer}, {NULL, NULL}};
  luaL_newmetatable(L, TRANSFER_TYPE);
  luaL_setfuncs(L, CLOSERS, 0);
  lua_createtable(L, 0, 2);
  lua_pushcfunction(L, url_parse);
  lua_setfield(L, -2, "parse");
  open_session(L);
  lua_pushcclosure(L, l_perform, UP_SESSION);
  lua_setfield(L, -2, "perform");
  lua_pushvalue(L, -1);
  lua_setfield(L, LUA_REGISTRYINDEX, MODULE_KEY);
  return 1;
}
