// evhost.sqlite: a thin, blocking binding. Rows go in and come out as tables with named fields.
// types/sqlite.lua describes each call.
#include "locks.h"

#include <lauxlib.h>
#include <sqlite3.h>
#include <string.h>
#include <time.h>

#define CONNECTION "evhost.sqlite.connection"
enum { BUSY_PAUSE_NS = 200000, BUSY_QUICK_TRIES = 500, BUSY_TRIES = 700 };

// Where db_run keeps things on the stack. The names of the parameters, then of the columns, follow.
enum { AT_DB = 1, AT_SQL, AT_ROWS, AT_RESULTS, AT_NAMES };

// Its user value maps SQL text to a list: the prepared statement, and then its names.
typedef struct {
  sqlite3 *db;
  int log_pages;
} Connection;

static Connection *check_connection(lua_State *L) {
  Connection *connection = luaL_checkudata(L, AT_DB, CONNECTION);
  luaL_argcheck(L, connection->db, AT_DB, "database is closed");
  return connection;
}

static int fail(lua_State *L, sqlite3 *db, sqlite3_stmt *statement) {
  int code = sqlite3_errcode(db);
  luaL_pushfail(L);
  lua_pushstring(L, sqlite3_errmsg(db));
  lua_pushinteger(L, code);
  sqlite3_reset(statement);
  return 3;
}

// Waits about a second in all. SQLite's own handler soon sleeps 100 ms at a time, and would
// seldom find the gaps between a busy neighbour's transactions.
static int wait_while_busy(void *unused, int tries) {
  (void)unused;
  struct timespec pause = {0, tries < BUSY_QUICK_TRIES ? BUSY_PAUSE_NS : 20L * BUSY_PAUSE_NS};
  nanosleep(&pause, NULL);
  return tries < BUSY_TRIES;
}

// It also takes the place of SQLite's own checkpoints, which do not keep writers out.
static int note_log_size(void *connection, sqlite3 *db, const char *name, int pages) {
  (void)db;
  (void)name;
  ((Connection *)connection)->log_pages = pages;
  return SQLITE_OK;
}

static void push_description(lua_State *L, sqlite3_stmt *statement) {
  int parameters = sqlite3_bind_parameter_count(statement);
  int columns = sqlite3_column_count(statement);
  lua_createtable(L, 1 + parameters + columns, 0);
  lua_pushlightuserdata(L, statement);
  lua_rawseti(L, -2, 1);
  for (int i = 1; i <= parameters + columns; i++) {
    const char *name = i <= parameters ? sqlite3_bind_parameter_name(statement, i)
                                       : sqlite3_column_name(statement, i - parameters - 1);
    if (!name) luaL_error(L, "parameters need names");
    lua_pushstring(L, i <= parameters ? name + 1 : name);
    lua_rawseti(L, -2, 1 + i);
  }
}

// Leaves the statement's names on the stack.
static sqlite3_stmt *prepare(lua_State *L, sqlite3 *db) {
  sqlite3_stmt *statement;
  lua_getiuservalue(L, AT_DB, 1);
  lua_pushvalue(L, AT_SQL);
  if (lua_rawget(L, -2) == LUA_TNIL) {
    const char *sql = lua_tostring(L, AT_SQL);
    if (sqlite3_prepare_v3(db, sql, -1, SQLITE_PREPARE_PERSISTENT, &statement, NULL) != SQLITE_OK)
      return NULL;
    lua_pushvalue(L, AT_SQL);
    push_description(L, statement);
    lua_copy(L, -1, -3);
    lua_rawset(L, -4);
  }
  lua_remove(L, -2);
  int size = (int)lua_rawlen(L, AT_NAMES);
  luaL_checkstack(L, size + LUA_MINSTACK, NULL);
  for (int i = 2; i <= size; i++)
    lua_rawgeti(L, AT_NAMES, i);
  lua_rawgeti(L, AT_NAMES, 1);
  statement = lua_touserdata(L, -1);
  lua_pop(L, 1);
  lua_remove(L, AT_NAMES);
  return statement;
}

// Binds the fields of the row on top of the stack. Strings are not copied: the row keeps them.
static int bind_row(lua_State *L, sqlite3_stmt *statement, int count) {
  int code = SQLITE_OK, top = lua_gettop(L);
  for (int position = 1; position <= count && code == SQLITE_OK; position++) {
    lua_pushvalue(L, AT_NAMES + position - 1);
    int type = lua_gettable(L, top);
    if (type == LUA_TNUMBER) {
      code = sqlite3_bind_int64(statement, position, lua_tointeger(L, -1));
    } else if (type == LUA_TSTRING) {
      size_t size;
      const char *text = lua_tolstring(L, -1, &size);
      code = sqlite3_bind_text64(statement, position, text, size, SQLITE_STATIC, SQLITE_UTF8);
    } else if (type != LUA_TNIL && lua_toboolean(L, -1)) {
      code = sqlite3_bind_int64(statement, position, 1);
    } else {
      code = sqlite3_bind_null(statement, position);
    }
  }
  lua_settop(L, top);
  return code;
}

static void push_row(lua_State *L, sqlite3_stmt *statement, int first_name) {
  int count = sqlite3_data_count(statement), filled = 0;
  sqlite3_value *values[count];
  for (int column = 0; column < count; column++) {
    values[column] = sqlite3_column_value(statement, column);
    if (sqlite3_value_type(values[column]) == SQLITE_NULL)
      values[column] = NULL;
    else
      filled++;
  }
  lua_createtable(L, 0, filled + 2); // with room for what its reader adds
  for (int column = 0; column < count; column++) {
    sqlite3_value *value = values[column];
    if (!value) continue;
    lua_pushvalue(L, first_name + column);
    if (sqlite3_value_type(value) == SQLITE_INTEGER) {
      lua_pushinteger(L, sqlite3_value_int64(value));
    } else {
      const char *bytes = sqlite3_value_blob(value);
      lua_pushlstring(L, bytes, sqlite3_value_bytes(value));
    }
    lua_rawset(L, -3);
  }
}

static int db_run(lua_State *L) {
  sqlite3 *db = check_connection(L)->db;
  luaL_checktype(L, AT_SQL, LUA_TSTRING);
  lua_settop(L, AT_ROWS);
  int has_rows = lua_istable(L, AT_ROWS);
  lua_Integer rows = has_rows ? (lua_Integer)lua_rawlen(L, AT_ROWS) : 1, results = 0;
  lua_newtable(L);
  sqlite3_stmt *statement = prepare(L, db);
  if (!statement) return fail(L, db, NULL);
  int parameters = sqlite3_bind_parameter_count(statement);
  luaL_argcheck(L, has_rows || parameters == 0, AT_ROWS, "the statement has parameters");
  luaL_checkstack(L, parameters + LUA_MINSTACK, NULL);
  for (lua_Integer row = 1; row <= rows; row++) {
    int code = SQLITE_OK;
    if (has_rows) {
      lua_rawgeti(L, AT_ROWS, row);
      code = bind_row(L, statement, parameters);
      lua_pop(L, 1);
    }
    if (code != SQLITE_OK) return fail(L, db, statement);
    while ((code = sqlite3_step(statement)) == SQLITE_ROW) {
      push_row(L, statement, AT_NAMES + parameters);
      lua_rawseti(L, AT_RESULTS, ++results);
    }
    if (code != SQLITE_DONE) return fail(L, db, statement);
    sqlite3_reset(statement);
  }
  lua_settop(L, AT_RESULTS);
  return 1;
}

static int db_script(lua_State *L) {
  sqlite3 *db = check_connection(L)->db;
  if (sqlite3_exec(db, luaL_checkstring(L, 2), NULL, NULL, NULL) != SQLITE_OK)
    return fail(L, db, NULL);
  lua_pushboolean(L, 1);
  return 1;
}

static int db_log_pages(lua_State *L) {
  lua_pushinteger(L, check_connection(L)->log_pages);
  return 1;
}

static int db_close(lua_State *L) {
  Connection *connection = luaL_checkudata(L, AT_DB, CONNECTION);
  sqlite3 *db = connection->db;
  if (!db) return 0;
  sqlite3_db_config(db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, lua_toboolean(L, 2), NULL);
  for (sqlite3_stmt *statement; (statement = sqlite3_next_stmt(db, NULL));)
    sqlite3_finalize(statement);
  sqlite3_close(db);
  connection->db = NULL;
  return 0;
}

static int sqlite_open(lua_State *L) {
  const char *path = luaL_checkstring(L, 1);
  if (strcmp(path, ":memory:") != 0 && !locks_protect(path))
    return luaL_error(L, "not enough memory");
  Connection *connection = lua_newuserdatauv(L, sizeof *connection, 1);
  *connection = (Connection){0};
  luaL_setmetatable(L, CONNECTION);
  lua_newtable(L);
  lua_setiuservalue(L, -2, 1);
  int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX;
  if (sqlite3_open_v2(path, &connection->db, flags, NULL) != SQLITE_OK)
    return fail(L, connection->db, NULL);
  sqlite3_busy_handler(connection->db, wait_while_busy, NULL);
  sqlite3_wal_hook(connection->db, note_log_size, connection);
  return 1;
}

__attribute__((visibility("default"))) int luaopen_evhost_sqlite(lua_State *L) {
  static const luaL_Reg methods[] = {{"run", db_run},     {"script", db_script},
                                     {"close", db_close}, {"log_pages", db_log_pages},
                                     {"__gc", db_close},  {NULL, NULL}};
  static const luaL_Reg functions[] = {{"open", sqlite_open}, {NULL, NULL}};
  // Spares each allocation a lock. It is refused, harmlessly, if SQLite is in use already.
  sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
  luaL_newmetatable(L, CONNECTION);
  luaL_setfuncs(L, methods, 0);
  lua_pushvalue(L, -1);
  lua_setfield(L, -2, "__index");
  luaL_newlib(L, functions);
  return 1;
}
