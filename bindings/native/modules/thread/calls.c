#include "calls.h"

#include <lauxlib.h>
#include <stdint.h>
#include <string.h>

#include "varint.h"

// What evhost.json decodes can be packed: its null, and its mark on arrays.
#define ARRAY_MARK "evhost.json.array"

enum tag {
  TAG_NIL,
  TAG_FALSE,
  TAG_TRUE,
  TAG_INTEGER,
  TAG_FLOAT,
  TAG_STRING,
  TAG_TABLE,
  TAG_END,
  TAG_NULL,
  TAG_ARRAY
};
enum { MAX_DEPTH = 100, SMALL_CALL = 512 };

// Counts every byte, and stores those that fit: a large call is measured by its first pass.
struct writer {
  char *bytes;
  size_t size, capacity;
};

struct reader {
  const char *next, *end;
};

static void put(struct writer *writer, const void *bytes, size_t size) {
  if (writer->size + size <= writer->capacity) memcpy(writer->bytes + writer->size, bytes, size);
  writer->size += size;
}

static void put_tag(struct writer *writer, enum tag tag) {
  uint8_t byte = tag;
  put(writer, &byte, 1);
}

static void put_integer(struct writer *writer, enum tag tag, lua_Integer integer) {
  char bytes[1 + MAX_VARINT] = {(char)tag};
  put(writer, bytes, varint_put(bytes + 1, integer) - bytes);
}

static enum tag tag_of_table(lua_State *L, int index) {
  if (!lua_getmetatable(L, index)) return TAG_TABLE;
  luaL_getmetatable(L, ARRAY_MARK);
  int is_array = lua_rawequal(L, -1, -2);
  lua_pop(L, 2);
  return is_array ? TAG_ARRAY : TAG_TABLE;
}

// NOLINTNEXTLINE(misc-no-recursion): bounded by MAX_DEPTH
static void put_value(lua_State *L, struct writer *writer, int index, int depth) {
  switch (lua_type(L, index)) {
  case LUA_TNIL:
    put_tag(writer, TAG_NIL);
    return;
  case LUA_TBOOLEAN:
    put_tag(writer, lua_toboolean(L, index) ? TAG_TRUE : TAG_FALSE);
    return;
  case LUA_TNUMBER:
    if (lua_isinteger(L, index)) {
      put_integer(writer, TAG_INTEGER, lua_tointeger(L, index));
    } else {
      lua_Number number = lua_tonumber(L, index);
      put_tag(writer, TAG_FLOAT);
      put(writer, &number, sizeof number);
    }
    return;
  case LUA_TSTRING: {
    size_t size;
    const char *text = lua_tolstring(L, index, &size);
    put_integer(writer, TAG_STRING, (lua_Integer)size);
    put(writer, text, size);
    return;
  }
  case LUA_TTABLE:
    if (depth == MAX_DEPTH)
      luaL_error(L, "cannot pack a cycle, or tables nested over %d deep", MAX_DEPTH);
    luaL_checkstack(L, 2, NULL);
    put_tag(writer, tag_of_table(L, index));
    for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1)) {
      put_value(L, writer, lua_gettop(L) - 1, depth + 1);
      put_value(L, writer, lua_gettop(L), depth + 1);
    }
    put_tag(writer, TAG_END);
    return;
  default:
    if (!lua_islightuserdata(L, index) || lua_touserdata(L, index))
      luaL_error(L, "cannot pack a %s", luaL_typename(L, index));
    put_tag(writer, TAG_NULL);
  }
}

static void put_call(lua_State *L, struct writer *writer, int count) {
  for (int index = 1; index <= count; index++)
    put_value(L, writer, index, 0);
  put_tag(writer, TAG_END);
}

int calls_pack(lua_State *L) {
  luaL_checktype(L, 1, LUA_TSTRING);
  int count = lua_gettop(L);
  char small[SMALL_CALL];
  struct writer writer = {small, 0, sizeof small};
  put_call(L, &writer, count);
  while (writer.size > writer.capacity) { // again, if a finalizer has added to a table
    writer = (struct writer){lua_newuserdatauv(L, writer.size, 0), 0, writer.size};
    put_call(L, &writer, count);
  }
  lua_pushlstring(L, writer.bytes, writer.size);
  return 1;
}

static const char *take(lua_State *L, struct reader *reader, size_t size) {
  if (size > (size_t)(reader->end - reader->next)) luaL_error(L, "packed call is cut short");
  reader->next += size;
  return reader->next - size;
}

static lua_Integer take_integer(lua_State *L, struct reader *reader) {
  lua_Integer integer = 0;
  const char *next = varint_take(reader->next, reader->end, &integer);
  take(L, reader, next ? (size_t)(next - reader->next) : SIZE_MAX);
  return integer;
}

// Pushes the next value, or returns 0 at the end of a call or table.
// NOLINTNEXTLINE(misc-no-recursion): bounded by MAX_DEPTH
static int push_value(lua_State *L, struct reader *reader, int depth) {
  luaL_checkstack(L, 3, NULL);
  uint8_t tag = *take(L, reader, 1);
  switch (tag) {
  case TAG_NIL:
    lua_pushnil(L);
    return 1;
  case TAG_FALSE:
  case TAG_TRUE:
    lua_pushboolean(L, tag == TAG_TRUE);
    return 1;
  case TAG_INTEGER:
    lua_pushinteger(L, take_integer(L, reader));
    return 1;
  case TAG_FLOAT: {
    lua_Number number;
    memcpy(&number, take(L, reader, sizeof number), sizeof number);
    lua_pushnumber(L, number);
    return 1;
  }
  case TAG_STRING: {
    size_t size = take_integer(L, reader);
    lua_pushlstring(L, take(L, reader, size), size);
    return 1;
  }
  case TAG_NULL:
    lua_pushlightuserdata(L, NULL);
    return 1;
  case TAG_ARRAY:
  case TAG_TABLE:
    if (depth == MAX_DEPTH) luaL_error(L, "packed tables are nested too deeply");
    lua_newtable(L);
    if (tag == TAG_ARRAY) {
      luaL_newmetatable(L, ARRAY_MARK);
      lua_setmetatable(L, -2);
    }
    while (push_value(L, reader, depth + 1)) {
      if (!push_value(L, reader, depth + 1)) luaL_error(L, "packed key has no value");
      lua_rawset(L, -3);
    }
    return 1;
  default:
    return 0;
  }
}

int calls_dispatch(lua_State *L) {
  size_t size;
  const char *bytes = luaL_checklstring(L, 1, &size);
  luaL_checktype(L, 2, LUA_TTABLE);
  size_t offset = luaL_optinteger(L, 4, 0);
  lua_Integer most = luaL_optinteger(L, 5, LUA_MAXINTEGER);
  luaL_argcheck(L, offset <= size, 4, "out of range");
  lua_settop(L, 3);
  struct reader reader = {bytes + offset, bytes + size};
  while (most-- > 0 && reader.next < reader.end && push_value(L, &reader, 0)) {
    lua_gettable(L, 2);
    lua_pushvalue(L, 3);
    int count = 1;
    while (push_value(L, &reader, 0))
      count++;
    lua_call(L, count, 0);
  }
  lua_pushinteger(L, reader.next - bytes);
  return 1;
}
