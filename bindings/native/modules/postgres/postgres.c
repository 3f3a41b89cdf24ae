// evhost.postgres: a thin, blocking binding with the shape of evhost.sqlite. Values are integers
// (bigint), strings (text or bytea), and false for NULL; all travel in binary.
#include <lauxlib.h>
#include <libpq-fe.h>
#include <stdint.h>
#include <string.h>

#define CONNECTION "evhost.postgres.connection"
enum { BYTEA = 17, BIGINT = 20, TEXT = 25 };
enum { MAX_PARAMETERS = 16, BINARY = 1 };

// Its user value maps SQL text to the names of prepared statements.
struct connection {
  PGconn *server;
  PGresult *result; // owned here while it is copied to Lua, which can raise
  int prepared;
};

static struct connection *check_connection(lua_State *L) {
  struct connection *connection = luaL_checkudata(L, 1, CONNECTION);
  luaL_argcheck(L, connection->server, 1, "database is closed");
  return connection;
}

static int fail(lua_State *L, struct connection *connection) {
  const char *message = PQresultErrorField(connection->result, PG_DIAG_MESSAGE_PRIMARY);
  if (!message) message = PQerrorMessage(connection->server);
  lua_pushlstring(L, message, strcspn(message, "\n"));
  return lua_error(L);
}

static void accept_result(lua_State *L, struct connection *connection, PGresult *result) {
  PQclear(connection->result);
  connection->result = result;
  ExecStatusType status = PQresultStatus(result);
  if (status != PGRES_COMMAND_OK && status != PGRES_TUPLES_OK) fail(L, connection);
}

static void write_big_endian(char *bytes, uint64_t value, int size) {
  for (int i = size - 1; i >= 0; i--, value >>= 8)
    bytes[i] = (char)(value & 0xff);
}

static lua_Integer read_bigint(const char *bytes) {
  uint64_t value = 0;
  for (int i = 0; i < 8; i++)
    value = value << 8 | (uint8_t)bytes[i];
  return (lua_Integer)value;
}

// The name of the statement for the SQL at index 2.
static const char *prepare(lua_State *L, struct connection *connection) {
  const char *sql = luaL_checkstring(L, 2);
  lua_getiuservalue(L, 1, 1);
  lua_pushvalue(L, 2);
  if (lua_rawget(L, -2) == LUA_TNIL) {
    const char *name = lua_pushfstring(L, "evhost%d", ++connection->prepared);
    accept_result(L, connection, PQprepare(connection->server, name, sql, 0, NULL));
    lua_pushvalue(L, -1);
    lua_setfield(L, -4, sql);
  }
  return lua_tostring(L, -1);
}

static void push_values(lua_State *L, const PGresult *result) {
  int rows = PQntuples(result), columns = PQnfields(result);
  lua_Integer size = 0;
  lua_createtable(L, rows * columns, 0);
  for (int row = 0; row < rows; row++) {
    for (int column = 0; column < columns; column++) {
      const char *bytes = PQgetvalue(result, row, column);
      if (PQgetisnull(result, row, column))
        lua_pushboolean(L, 0);
      else if (PQftype(result, column) == BIGINT)
        lua_pushinteger(L, read_bigint(bytes));
      else
        lua_pushlstring(L, bytes, PQgetlength(result, row, column));
      lua_rawseti(L, -2, ++size);
    }
  }
}

// db:query(sql, ...) -> values
static int db_query(lua_State *L) {
  struct connection *connection = check_connection(L);
  int count = lua_gettop(L) - 2, sizes[MAX_PARAMETERS], formats[MAX_PARAMETERS];
  luaL_argcheck(L, count <= MAX_PARAMETERS, 2, "too many parameters");
  const char *values[MAX_PARAMETERS];
  char integers[MAX_PARAMETERS][8];
  for (int i = 0; i < count; i++) {
    size_t size = 8;
    values[i] = NULL;
    if (lua_type(L, i + 3) == LUA_TSTRING) {
      values[i] = lua_tolstring(L, i + 3, &size);
      luaL_argcheck(L, size <= INT32_MAX, i + 3, "too large");
    } else if (lua_isinteger(L, i + 3)) {
      write_big_endian(integers[i], lua_tointeger(L, i + 3), 8);
      values[i] = integers[i];
    }
    sizes[i] = (int)size;
    formats[i] = BINARY;
  }
  const char *name = prepare(L, connection);
  accept_result(L, connection,
                PQexecPrepared(connection->server, name, count, values, sizes, formats, BINARY));
  push_values(L, connection->result);
  return 1;
}

// db:script(sql) runs several statements that take no parameters.
static int db_script(lua_State *L) {
  struct connection *connection = check_connection(L);
  accept_result(L, connection, PQexec(connection->server, luaL_checkstring(L, 2)));
  return 0;
}

static int db_close(lua_State *L) {
  struct connection *connection = luaL_checkudata(L, 1, CONNECTION);
  PQclear(connection->result);
  PQfinish(connection->server);
  *connection = (struct connection){0};
  return 0;
}

static void add_big_endian(luaL_Buffer *buffer, uint64_t value, int size) {
  write_big_endian(luaL_prepbuffsize(buffer, size), value, size);
  luaL_addsize(buffer, size);
}

// The element's bytes are read before the buffer is touched, which needs the top of the stack.
static void add_element(lua_State *L, luaL_Buffer *buffer, lua_Integer position) {
  size_t size = 0;
  int type = lua_rawgeti(L, 1, position);
  lua_Integer integer = type == LUA_TNUMBER ? lua_tointeger(L, -1) : 0;
  const char *bytes = type == LUA_TSTRING ? lua_tolstring(L, -1, &size) : NULL;
  lua_pop(L, 1);
  if (bytes) {
    add_big_endian(buffer, size, 4);
    luaL_addlstring(buffer, bytes, size);
  } else if (type == LUA_TNUMBER) {
    add_big_endian(buffer, 8, 4);
    add_big_endian(buffer, integer, 8);
  } else {
    add_big_endian(buffer, UINT32_MAX, 4);
  }
}

// columns(rows, type, ...) -> one array parameter for each column of the flat list
static int postgres_columns(lua_State *L) {
  static const char *const names[] = {"bigint", "text", "bytea", NULL};
  static const int types[] = {BIGINT, TEXT, BYTEA};
  luaL_checktype(L, 1, LUA_TTABLE);
  int width = lua_gettop(L) - 1;
  luaL_argcheck(L, width > 0 && width <= MAX_PARAMETERS, 2, "wrong number of columns");
  luaL_checkstack(L, width + LUA_MINSTACK, NULL);
  lua_Integer rows = (lua_Integer)lua_rawlen(L, 1) / width;
  for (int column = 1; column <= width; column++) {
    int type = types[luaL_checkoption(L, column + 1, NULL, names)];
    // Dimensions, whether there may be NULLs, element type, length, first index.
    const uint64_t header[] = {1, 1, type, rows, 1};
    luaL_Buffer buffer;
    luaL_buffinitsize(L, &buffer, sizeof header + 12 * rows);
    for (size_t i = 0; i < sizeof header / sizeof *header; i++)
      add_big_endian(&buffer, header[i], 4);
    for (lua_Integer row = 0; row < rows; row++)
      add_element(L, &buffer, row * width + column);
    luaL_pushresult(&buffer);
  }
  return width;
}

static void ignore_notice(void *unused, const char *message) {
  (void)unused;
  (void)message;
}

// connect(url) -> db
static int postgres_connect(lua_State *L) {
  const char *url = luaL_checkstring(L, 1);
  // libpq's own complaint about a malformed URL quotes it, password and all.
  PQconninfoOption *parsed = PQconninfoParse(url, NULL);
  if (!parsed) {
    lua_pushliteral(L, "the URL is malformed or has an unknown parameter");
    return lua_error(L);
  }
  PQconninfoFree(parsed);
  struct connection *connection = lua_newuserdatauv(L, sizeof *connection, 1);
  *connection = (struct connection){0};
  luaL_setmetatable(L, CONNECTION);
  lua_newtable(L);
  lua_setiuservalue(L, -2, 1);
  // The URL overrides what stands before it. The time limits find a server that has vanished.
  const char *keys[] = {"connect_timeout",
                        "tcp_user_timeout",
                        "keepalives_idle",
                        "keepalives_interval",
                        "target_session_attrs",
                        "fallback_application_name",
                        "dbname",
                        "client_encoding",
                        NULL};
  const char *values[] = {"5", "5000", "2", "1", "read-write", "evhost", url, "UTF8", NULL};
  connection->server = PQconnectdbParams(keys, values, 1);
  if (PQstatus(connection->server) != CONNECTION_OK) return fail(L, connection);
  PQsetNoticeProcessor(connection->server, ignore_notice, NULL);
  return 1;
}

__attribute__((visibility("default"))) int luaopen_evhost_postgres(lua_State *L) {
  static const luaL_Reg methods[] = {{"query", db_query},
                                     {"script", db_script},
                                     {"close", db_close},
                                     {"__gc", db_close},
                                     {NULL, NULL}};
  static const luaL_Reg functions[] = {
      {"connect", postgres_connect}, {"columns", postgres_columns}, {NULL, NULL}};
  luaL_newmetatable(L, CONNECTION);
  luaL_setfuncs(L, methods, 0);
  lua_pushvalue(L, -1);
  lua_setfield(L, -2, "__index");
  luaL_newlib(L, functions);
  return 1;
}
