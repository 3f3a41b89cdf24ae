// evhost.sqlite: a thin, blocking binding. Values are integers, strings, and false for NULL.
// Rows go in and come out as one flat list, so that a batch costs no table for each row.
#include "files.h"

#include <lauxlib.h>
#include <sqlite3.h>
#include <time.h>

#define CONNECTION "evhost.sqlite.connection"
enum { BUSY_PAUSE_NS = 200000, BUSY_QUICK_TRIES = 500, BUSY_TRIES = 700 };

// Its user value maps SQL text to prepared statements.
struct connection {
  sqlite3 *db;
};

static sqlite3 *check_db(lua_State *L) {
  struct connection *connection = luaL_checkudata(L, 1, CONNECTION);
  luaL_argcheck(L, connection->db, 1, "database is closed");
  return connection->db;
}

static int fail(lua_State *L, sqlite3 *db, sqlite3_stmt *statement) {
  lua_pushstring(L, sqlite3_errmsg(db));
  sqlite3_reset(statement);
  return lua_error(L);
}

// Waits about a second in all. SQLite's own handler soon sleeps 100 ms at a time, and would
// seldom find the gaps between a busy neighbour's transactions.
static int wait_while_busy(void *unused, int tries) {
  (void)unused;
  struct timespec pause = {0, tries < BUSY_QUICK_TRIES ? BUSY_PAUSE_NS : 20L * BUSY_PAUSE_NS};
  nanosleep(&pause, NULL);
  return tries < BUSY_TRIES;
}

// The statement for the SQL at index 2.
static sqlite3_stmt *prepare(lua_State *L, sqlite3 *db) {
  const char *sql = luaL_checkstring(L, 2);
  lua_getiuservalue(L, 1, 1);
  lua_pushvalue(L, 2);
  lua_rawget(L, -2);
  sqlite3_stmt *statement = lua_touserdata(L, -1);
  if (!statement) {
    if (sqlite3_prepare_v3(db, sql, -1, SQLITE_PREPARE_PERSISTENT, &statement, NULL) != SQLITE_OK)
      fail(L, db, NULL);
    lua_pushlightuserdata(L, statement);
    lua_setfield(L, -3, sql);
  }
  lua_pop(L, 2);
  return statement;
}

// Strings are not copied: the caller's arguments keep them alive until the statement is reset.
static void bind(lua_State *L, sqlite3_stmt *statement, int position, int index) {
  int type = lua_type(L, index), code;
  if (type == LUA_TSTRING) {
    size_t size;
    const char *text = lua_tolstring(L, index, &size);
    code = sqlite3_bind_text64(statement, position, text, size, SQLITE_STATIC, SQLITE_UTF8);
  } else if (type == LUA_TNUMBER) {
    code = sqlite3_bind_int64(statement, position, lua_tointeger(L, index));
  } else {
    code = sqlite3_bind_null(statement, position);
  }
  if (code != SQLITE_OK) fail(L, sqlite3_db_handle(statement), statement);
}

static void push_column(lua_State *L, sqlite3_stmt *statement, int column) {
  sqlite3_value *value = sqlite3_column_value(statement, column);
  int type = sqlite3_value_type(value);
  if (type == SQLITE_NULL) {
    lua_pushboolean(L, 0);
  } else if (type == SQLITE_INTEGER) {
    lua_pushinteger(L, sqlite3_value_int64(value));
  } else {
    const char *bytes = sqlite3_value_blob(value);
    lua_pushlstring(L, bytes, sqlite3_value_bytes(value));
  }
}

// Runs the statement, and adds its rows to the list on top of the stack, which has `size` values.
static lua_Integer collect(lua_State *L, sqlite3_stmt *statement, lua_Integer size) {
  int code;
  while ((code = sqlite3_step(statement)) == SQLITE_ROW) {
    for (int column = 0, count = sqlite3_column_count(statement); column < count; column++) {
      push_column(L, statement, column);
      lua_rawseti(L, -2, ++size);
    }
  }
  if (code != SQLITE_DONE) fail(L, sqlite3_db_handle(statement), statement);
  sqlite3_reset(statement);
  return size;
}

// db:query(sql, ...) -> values
static int db_query(lua_State *L) {
  sqlite3_stmt *statement = prepare(L, check_db(L));
  int count = sqlite3_bind_parameter_count(statement);
  luaL_argcheck(L, lua_gettop(L) == count + 2, 2, "wrong number of parameters");
  for (int position = 1; position <= count; position++)
    bind(L, statement, position, position + 2);
  lua_newtable(L);
  collect(L, statement, 0);
  return 1;
}

// db:each(sql, rows, ...) -> values. Runs once for each row; `...` are the first parameters.
static int db_each(lua_State *L) {
  sqlite3_stmt *statement = prepare(L, check_db(L));
  luaL_checktype(L, 3, LUA_TTABLE);
  int fixed = lua_gettop(L) - 3, count = sqlite3_bind_parameter_count(statement);
  luaL_argcheck(L, count > fixed, 2, "no parameter is left for the rows");
  for (int position = 1; position <= fixed; position++)
    bind(L, statement, position, position + 3);
  lua_Integer given = (lua_Integer)lua_rawlen(L, 3), used = 0, size = 0;
  lua_newtable(L);
  while (used < given) {
    for (int position = fixed + 1; position <= count; position++) {
      lua_rawgeti(L, 3, ++used);
      bind(L, statement, position, -1);
      lua_pop(L, 1);
    }
    size = collect(L, statement, size);
  }
  return 1;
}

// db:script(sql) runs several statements that take no parameters.
static int db_script(lua_State *L) {
  sqlite3 *db = check_db(L);
  if (sqlite3_exec(db, luaL_checkstring(L, 2), NULL, NULL, NULL) != SQLITE_OK) fail(L, db, NULL);
  return 0;
}

// db:flush() writes out what the open transaction has changed, which leaves less for its commit.
static int db_flush(lua_State *L) {
  int code = sqlite3_db_cacheflush(check_db(L));
  return code == SQLITE_OK ? 0 : luaL_error(L, "%s", sqlite3_errstr(code));
}

// db:path() -> the file's name with links followed, the same for all who open it
static int db_path(lua_State *L) {
  lua_pushstring(L, sqlite3_db_filename(check_db(L), "main"));
  return 1;
}

// db:close([untouched]): `untouched` leaves a write-ahead log unmerged.
static int db_close(lua_State *L) {
  struct connection *connection = luaL_checkudata(L, 1, CONNECTION);
  sqlite3 *db = connection->db;
  if (!db) return 0;
  sqlite3_db_config(db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, lua_toboolean(L, 2), NULL);
  for (sqlite3_stmt *statement; (statement = sqlite3_next_stmt(db, NULL));)
    sqlite3_finalize(statement);
  sqlite3_close(db);
  connection->db = NULL;
  return 0;
}

// open(path) -> db. The file must exist.
static int sqlite_open(lua_State *L) {
  const char *path = luaL_checkstring(L, 1);
  struct connection *connection = lua_newuserdatauv(L, sizeof *connection, 1);
  connection->db = NULL;
  luaL_setmetatable(L, CONNECTION);
  lua_newtable(L);
  lua_setiuservalue(L, -2, 1);
  int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX;
  if (sqlite3_open_v2(path, &connection->db, flags, NULL) != SQLITE_OK)
    return fail(L, connection->db, NULL);
  sqlite3_busy_handler(connection->db, wait_while_busy, NULL);
  return 1;
}

__attribute__((visibility("default"))) int luaopen_evhost_sqlite(lua_State *L) {
  static const luaL_Reg methods[] = {
      {"query", db_query}, {"each", db_each},   {"script", db_script}, {"path", db_path},
      {"flush", db_flush}, {"close", db_close}, {"__gc", db_close},    {NULL, NULL}};
  static const luaL_Reg functions[] = {{"open", sqlite_open},
                                       {"create", files_create},
                                       {"size", files_size},
                                       {"locks", files_open_locks},
                                       {NULL, NULL}};
  // Spares each allocation a lock. It is refused, harmlessly, if SQLite is in use already.
  sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
  luaL_newmetatable(L, CONNECTION);
  luaL_setfuncs(L, methods, 0);
  lua_pushvalue(L, -1);
  lua_setfield(L, -2, "__index");
  luaL_newlib(L, functions);
  return 1;
}
