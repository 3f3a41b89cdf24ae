#include "rows.h"

#include <endian.h>
#include <lauxlib.h>
#include <limits.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { BYTEA = 17, BIGINT = 20, INTEGER = 23, TEXT = 25 };

// An array begins with its dimensions, whether it may have NULLs, its type, its length and its
// first index.
enum { HEADER_SIZE = 20, LENGTH_OFFSET = 12 };

static char *extend(lua_State *L, Column *column, size_t size) {
  if (column->size + size > column->capacity) {
    size_t capacity = 2 * column->capacity + size + 1024;
    if (column->size + size > INT_MAX) luaL_error(L, "a parameter is too large");
    char *bytes = realloc(column->bytes, capacity);
    if (!bytes) luaL_error(L, "not enough memory");
    column->bytes = bytes;
    column->capacity = capacity;
  }
  column->size += size;
  return column->bytes + column->size - size;
}

static char *put_32(char *next, uint32_t value) {
  value = htobe32(value);
  return mempcpy(next, &value, sizeof value);
}

// Adds the value on top of the stack.
static void add_value(lua_State *L, Column *column, int type) {
  if (type == LUA_TSTRING) {
    size_t size;
    const char *bytes = lua_tolstring(L, -1, &size);
    memcpy(put_32(extend(L, column, 4 + size), size), bytes, size);
  } else if (type == LUA_TNUMBER || (type != LUA_TNIL && lua_toboolean(L, -1))) {
    uint64_t value = htobe64(type == LUA_TNUMBER ? lua_tointeger(L, -1) : 1);
    memcpy(put_32(extend(L, column, 4 + sizeof value), sizeof value), &value, sizeof value);
  } else {
    put_32(extend(L, column, 4), UINT32_MAX);
    return;
  }
  column->has_values = true;
}

// Leaves the field's name on the stack.
static void begin_column(lua_State *L, int fields, int number, uint32_t length, Column *column) {
  static const char *const names[] = {"bigint", "text", "bytea", NULL};
  static const Oid types[] = {BIGINT, TEXT, BYTEA};
  lua_rawgeti(L, fields, 2 * number + 1);
  lua_rawgeti(L, fields, 2 * number + 2);
  const uint32_t header[] = {1, 1, types[luaL_checkoption(L, -1, NULL, names)], length, 1};
  lua_pop(L, 1);
  char *next = extend(L, column, HEADER_SIZE);
  for (size_t i = 0; i < sizeof header / sizeof *header; i++)
    next = put_32(next, header[i]);
}

int rows_encode(lua_State *L, int rows, int fields, Column *columns) {
  int count = (int)lua_rawlen(L, fields) / 2, names = lua_gettop(L) + 1;
  lua_Integer length = (lua_Integer)lua_rawlen(L, rows);
  luaL_argcheck(L, count <= MAX_PARAMETERS, fields, "too many parameters");
  luaL_checkstack(L, 2 * count + LUA_MINSTACK, NULL);
  rows_free(columns);
  for (int i = 0; i < count; i++)
    begin_column(L, fields, i, length, &columns[i]);
  for (lua_Integer row = 1; row <= length; row++) {
    lua_rawgeti(L, rows, row);
    for (int i = 0; i < count; i++) {
      lua_pushvalue(L, names + i);
      add_value(L, &columns[i], lua_gettable(L, names + count));
    }
    lua_settop(L, names + count - 1);
  }
  // `unnest` pads the shorter arrays with NULL, which spares the server a value at a time.
  for (int i = 1; i < count; i++) {
    if (columns[i].has_values) continue;
    put_32(columns[i].bytes + LENGTH_OFFSET, 0);
    columns[i].size = HEADER_SIZE;
  }
  return count;
}

void rows_free(Column *columns) {
  for (int i = 0; i < MAX_PARAMETERS; i++) {
    free(columns[i].bytes);
    columns[i] = (Column){0};
  }
}

static lua_Integer read_integer(const char *bytes, int size) {
  uint64_t value = (int8_t)bytes[0] < 0 ? UINT64_MAX : 0;
  for (int i = 0; i < size; i++)
    value = value << 8 | (uint8_t)bytes[i];
  return (lua_Integer)value;
}

void rows_append(lua_State *L, const PGresult *result) {
  int list = lua_gettop(L), rows = PQntuples(result), columns = PQnfields(result);
  luaL_checkstack(L, columns + LUA_MINSTACK, NULL);
  for (int column = 0; column < columns; column++)
    lua_pushstring(L, PQfname(result, column));
  for (int row = 0; row < rows; row++) {
    int filled = 0;
    for (int column = 0; column < columns; column++)
      filled += !PQgetisnull(result, row, column);
    lua_createtable(L, 0, filled + 2); // with room for what its reader adds
    for (int column = 0; column < columns; column++) {
      if (PQgetisnull(result, row, column)) continue;
      const char *bytes = PQgetvalue(result, row, column);
      int size = PQgetlength(result, row, column);
      Oid type = PQftype(result, column);
      lua_pushvalue(L, list + 1 + column);
      if (type == BIGINT || type == INTEGER)
        lua_pushinteger(L, read_integer(bytes, size));
      else
        lua_pushlstring(L, bytes, size);
      lua_rawset(L, -3);
    }
    lua_rawseti(L, list, row + 1);
  }
  lua_settop(L, list);
}
