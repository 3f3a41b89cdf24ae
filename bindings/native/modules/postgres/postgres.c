// evhost.postgres: a thin binding of libpq's pipeline mode. Statements are queued, and one call
// then waits for all of them, so they share a round trip. types/postgres.lua describes each call.
#include "rows.h"

#include <errno.h>
#include <lauxlib.h>
#include <poll.h>
#include <stdbool.h>
#include <string.h>

#define CONNECTION "evhost.postgres.connection"
enum { BINARY = 1, WORTH_SENDING = 1024 };

// The user values: the names of prepared statements by their SQL, and the lists that await results.
enum { PREPARED = 1, AWAITED };

typedef struct {
  PGconn *server;
  PGresult *result;               // owned here while it is copied to Lua, which can raise
  Column columns[MAX_PARAMETERS]; // the same
  int prepared, awaited;
} Connection;

static Connection *check_connection(lua_State *L) {
  Connection *connection = luaL_checkudata(L, 1, CONNECTION);
  luaL_argcheck(L, connection->server, 1, "database is closed");
  return connection;
}

static int fail_with(lua_State *L, const char *message, const char *code) {
  luaL_pushfail(L);
  lua_pushstring(L, message);
  lua_pushstring(L, code);
  return 3;
}

static int fail(lua_State *L, const Connection *connection) {
  const char *message = PQresultErrorField(connection->result, PG_DIAG_MESSAGE_PRIMARY);
  const char *code = PQresultErrorField(connection->result, PG_DIAG_SQLSTATE);
  return fail_with(L, message ? message : PQerrorMessage(connection->server),
                   code ? code : "08006");
}

// Pushes the list that the next result goes into.
static void await_result(lua_State *L, Connection *connection) {
  lua_newtable(L);
  lua_getiuservalue(L, 1, AWAITED);
  lua_pushvalue(L, -2);
  lua_rawseti(L, -2, ++connection->awaited);
  lua_pop(L, 1);
}

// The name of the statement for the SQL at index 2.
static const char *prepare(lua_State *L, Connection *connection) {
  const char *sql = luaL_checkstring(L, 2);
  lua_getiuservalue(L, 1, PREPARED);
  lua_pushvalue(L, 2);
  if (lua_rawget(L, -2) != LUA_TNIL) return lua_tostring(L, -1);
  await_result(L, connection);
  const char *name = lua_pushfstring(L, "evhost%d", ++connection->prepared);
  lua_pushvalue(L, -1);
  lua_setfield(L, -5, sql);
  return PQsendPrepare(connection->server, name, sql, 0, NULL) ? name : NULL;
}

static int db_send(lua_State *L) {
  Connection *connection = check_connection(L);
  lua_settop(L, 4);
  bool has_rows = lua_istable(L, 3) && lua_istable(L, 4);
  int count = has_rows ? rows_encode(L, 3, 4, connection->columns) : 0;
  const char *values[MAX_PARAMETERS];
  int sizes[MAX_PARAMETERS], formats[MAX_PARAMETERS];
  for (int i = 0; i < count; i++) {
    values[i] = connection->columns[i].bytes;
    sizes[i] = (int)connection->columns[i].size;
    formats[i] = BINARY;
  }
  const char *name = prepare(L, connection);
  bool is_sent =
      name && PQsendQueryPrepared(connection->server, name, count, values, sizes, formats, BINARY);
  // The server works on a large statement while the next is being put together.
  if (is_sent && count > 0 && sizes[0] >= WORTH_SENDING) is_sent = PQflush(connection->server) >= 0;
  rows_free(connection->columns);
  if (!is_sent) return fail(L, connection);
  await_result(L, connection);
  return 1;
}

typedef enum { RESULT_READY, SILENT, BROKEN } Progress;

// Keep-alives cannot stand in for the limit: a stalled pooler or server still acknowledges them.
static Progress exchange(PGconn *server, int patience_ms) {
  while (PQisBusy(server)) {
    int unsent = PQflush(server);
    if (unsent < 0) return BROKEN;
    if (!PQisBusy(server)) break;
    struct pollfd watched = {.fd = PQsocket(server), .events = POLLIN | (unsent ? POLLOUT : 0)};
    int ready = poll(&watched, 1, patience_ms);
    if (ready == 0) return SILENT;
    if ((ready < 0 && errno != EINTR) || !PQconsumeInput(server)) return BROKEN;
  }
  return RESULT_READY;
}

static int db_wait(lua_State *L) {
  Connection *connection = check_connection(L);
  int patience_ms = (int)luaL_checkinteger(L, 2), received = 0;
  lua_getiuservalue(L, 1, AWAITED);
  lua_newtable(L);
  lua_setiuservalue(L, 1, AWAITED);
  connection->awaited = 0;
  if (!PQpipelineSync(connection->server)) return fail(L, connection);
  for (ExecStatusType status = PGRES_COMMAND_OK; status != PGRES_PIPELINE_SYNC;) {
    PQclear(connection->result);
    connection->result = NULL;
    Progress progress = exchange(connection->server, patience_ms);
    if (progress == SILENT) return fail_with(L, "the server did not answer in time", "silent");
    if (progress == BROKEN) return fail(L, connection);
    connection->result = PQgetResult(connection->server);
    if (!connection->result) { // which ends the results of one statement
      if (PQstatus(connection->server) != CONNECTION_OK) return fail(L, connection);
      continue;
    }
    status = PQresultStatus(connection->result);
    if (status == PGRES_COMMAND_OK || status == PGRES_TUPLES_OK) {
      lua_rawgeti(L, -1, ++received);
      rows_append(L, connection->result);
      lua_pop(L, 1);
    } else if (status != PGRES_PIPELINE_SYNC) {
      return fail(L, connection);
    }
  }
  lua_pushboolean(L, 1);
  return 1;
}

static int db_notified(lua_State *L) {
  Connection *connection = check_connection(L);
  const char *wanted = luaL_checkstring(L, 2);
  if (!PQconsumeInput(connection->server)) return fail(L, connection);
  bool is_notified = false;
  for (PGnotify *notice; (notice = PQnotifies(connection->server)); PQfreemem(notice))
    is_notified |= notice->be_pid != PQbackendPID(connection->server) &&
                   (!*notice->extra || strcmp(notice->extra, wanted) == 0);
  lua_pushboolean(L, is_notified);
  return 1;
}

static int db_getfd(lua_State *L) {
  lua_pushinteger(L, PQsocket(check_connection(L)->server));
  return 1;
}

static int db_close(lua_State *L) {
  Connection *connection = luaL_checkudata(L, 1, CONNECTION);
  PQclear(connection->result);
  PQfinish(connection->server);
  rows_free(connection->columns);
  *connection = (Connection){0};
  return 0;
}

static void ignore_notice(void *unused, const char *message) {
  (void)unused;
  (void)message;
}

static int postgres_connect(lua_State *L) {
  const char *url = luaL_checkstring(L, 1), *seconds = luaL_checkstring(L, 2);
  // libpq's own complaint about a malformed URL quotes it, password and all.
  PQconninfoOption *parsed = PQconninfoParse(url, NULL);
  if (!parsed) return fail_with(L, "the URL is malformed or has an unknown parameter", "08001");
  PQconninfoFree(parsed);
  Connection *connection = lua_newuserdatauv(L, sizeof *connection, 2);
  *connection = (Connection){0};
  luaL_setmetatable(L, CONNECTION);
  for (int value = PREPARED; value <= AWAITED; value++) {
    lua_newtable(L);
    lua_setiuservalue(L, -2, value);
  }
  // The URL overrides what stands before it.
  const char *keys[] = {"connect_timeout", "target_session_attrs", "fallback_application_name",
                        "dbname",          "client_encoding",      NULL};
  const char *values[] = {seconds, "read-write", "evhost", url, "UTF8", NULL};
  PGconn *server = connection->server = PQconnectdbParams(keys, values, 1);
  if (PQstatus(server) != CONNECTION_OK || PQsetnonblocking(server, 1) != 0 ||
      !PQenterPipelineMode(server))
    return fail(L, connection);
  PQsetNoticeProcessor(server, ignore_notice, NULL);
  return 1;
}

__attribute__((visibility("default"))) int luaopen_evhost_postgres(lua_State *L) {
  static const luaL_Reg methods[] = {
      {"send", db_send},   {"wait", db_wait},   {"notified", db_notified},
      {"getfd", db_getfd}, {"close", db_close}, {"__gc", db_close},
      {NULL, NULL}};
  static const luaL_Reg functions[] = {{"connect", postgres_connect}, {NULL, NULL}};
  luaL_newmetatable(L, CONNECTION);
  luaL_setfuncs(L, methods, 0);
  lua_pushvalue(L, -1);
  lua_setfield(L, -2, "__index");
  luaL_newlib(L, functions);
  return 1;
}
