#include "rows.h"

#include <lauxlib.h>
#include <stdint.h>

enum { BYTEA = 17, BIGINT = 20, INTEGER = 23, TEXT = 25 };

Oid rows_check_type(lua_State *L, int index) {
  static const char *const names[] = {"bigint", "text", "bytea", NULL};
  static const Oid types[] = {BIGINT, TEXT, BYTEA};
  return types[luaL_checkoption(L, index, NULL, names)];
}

static void add_big_endian(luaL_Buffer *buffer, uint64_t value, int size) {
  char *bytes = luaL_prepbuffsize(buffer, size);
  for (int i = size - 1; i >= 0; i--, value >>= 8)
    bytes[i] = (char)(value & 0xff);
  luaL_addsize(buffer, size);
}

static lua_Integer read_integer(const char *bytes, int size) {
  uint64_t value = (int8_t)bytes[0] < 0 ? UINT64_MAX : 0;
  for (int i = 0; i < size; i++)
    value = value << 8 | (uint8_t)bytes[i];
  return (lua_Integer)value;
}

// The field is read before the buffer is touched, which needs the top of the stack.
static void add_field(lua_State *L, luaL_Buffer *buffer, int rows, lua_Integer row, int name) {
  size_t size = 0;
  lua_rawgeti(L, rows, row);
  lua_pushvalue(L, name);
  int type = lua_gettable(L, -2), is_null = !lua_toboolean(L, -1);
  lua_Integer integer = type == LUA_TNUMBER ? lua_tointeger(L, -1) : 1;
  const char *bytes = type == LUA_TSTRING ? lua_tolstring(L, -1, &size) : NULL;
  lua_pop(L, 2);
  if (is_null) {
    add_big_endian(buffer, UINT32_MAX, 4);
  } else if (bytes) {
    add_big_endian(buffer, size, 4);
    luaL_addlstring(buffer, bytes, size);
  } else {
    add_big_endian(buffer, 8, 4);
    add_big_endian(buffer, integer, 8);
  }
}

void rows_push_column(lua_State *L, int rows, int name, Oid type) {
  lua_Integer count = (lua_Integer)lua_rawlen(L, rows);
  // Dimensions, whether there may be NULLs, element type, length, first index.
  const uint64_t header[] = {1, 1, type, count, 1};
  luaL_Buffer buffer;
  luaL_buffinitsize(L, &buffer, sizeof header + 12 * count);
  for (size_t i = 0; i < sizeof header / sizeof *header; i++)
    add_big_endian(&buffer, header[i], 4);
  for (lua_Integer row = 1; row <= count; row++)
    add_field(L, &buffer, rows, row, name);
  luaL_pushresult(&buffer);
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
