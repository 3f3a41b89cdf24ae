#include "layout.h"

#include <lauxlib.h>
#include <string.h>

#include "varint.h"

// The upvalues of both functions: the two counts, and then the names, integers first.
enum { INTEGER_COUNT = 1, FIELD_COUNT, FIRST_NAME };
enum { MAX_FIELDS = 32 };

static int count_of(lua_State *L, int upvalue) {
  return (int)lua_tointeger(L, lua_upvalueindex(upvalue));
}

static int encode(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  size_t suffix_size;
  const char *suffix = luaL_checklstring(L, 2, &suffix_size);
  lua_Integer unit = luaL_checkinteger(L, 3);
  luaL_argcheck(L, unit > 0, 3, "must be above 0");
  int integers = count_of(L, INTEGER_COUNT), fields = count_of(L, FIELD_COUNT);
  luaL_checkstack(L, fields + LUA_MINSTACK, NULL);

  struct {
    lua_Integer number; // the value, or the size of `bytes`
    const char *bytes;
  } values[MAX_FIELDS];
  size_t room = (size_t)fields * MAX_VARINT + suffix_size + (size_t)unit;
  for (int i = 0; i < fields; i++) {
    lua_pushvalue(L, lua_upvalueindex(FIRST_NAME + i));
    int is_right = lua_rawget(L, 1) == LUA_TSTRING;
    size_t size = 0;
    values[i].bytes = i < integers ? NULL : lua_tolstring(L, -1, &size);
    values[i].number = i < integers ? lua_tointegerx(L, -1, &is_right) : (lua_Integer)size;
    if (!is_right)
      return luaL_error(L, "bad field '%s'", lua_tostring(L, lua_upvalueindex(FIRST_NAME + i)));
    room += size;
  }

  luaL_Buffer buffer;
  char *start = luaL_buffinitsize(L, &buffer, room), *next = start;
  for (int i = 0; i < fields; i++) {
    next = varint_put(next, values[i].number);
    if (values[i].bytes) next = mempcpy(next, values[i].bytes, values[i].number);
  }
  next = mempcpy(next, suffix, suffix_size);
  lua_Integer padding = (unit - (next - start) % unit) % unit;
  memset(next, 0, padding);
  luaL_pushresultsize(&buffer, next + padding - start);
  return 1;
}

static int decode(lua_State *L) {
  size_t size;
  const char *start = luaL_checklstring(L, 1, &size), *end = start + size;
  size_t offset = luaL_checkinteger(L, 2);
  luaL_argcheck(L, offset <= size, 2, "out of range");
  luaL_checktype(L, 3, LUA_TTABLE);
  const char *next = start + offset;
  int integers = count_of(L, INTEGER_COUNT), fields = count_of(L, FIELD_COUNT);
  for (int i = 0; i < fields; i++) {
    lua_Integer number;
    next = varint_take(next, end, &number);
    if (!next || (i >= integers && (number < 0 || number > end - next))) return 0;
    lua_pushvalue(L, lua_upvalueindex(FIRST_NAME + i));
    if (i < integers) {
      lua_pushinteger(L, number);
    } else {
      lua_pushlstring(L, next, number);
      next += number;
    }
    lua_rawset(L, 3);
  }
  lua_pushinteger(L, next - start);
  return 1;
}

static void push_function(lua_State *L, lua_CFunction function) {
  int integers = (int)lua_rawlen(L, 1), fields = integers + (int)lua_rawlen(L, 2);
  luaL_argcheck(L, fields <= MAX_FIELDS, 2, "too many fields");
  luaL_checkstack(L, FIELD_COUNT + fields, NULL);
  lua_pushinteger(L, integers);
  lua_pushinteger(L, fields);
  for (int i = 1; i <= fields; i++)
    lua_rawgeti(L, i <= integers ? 1 : 2, i <= integers ? i : i - integers);
  lua_pushcclosure(L, function, FIELD_COUNT + fields);
}

int layout_new(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  luaL_checktype(L, 2, LUA_TTABLE);
  push_function(L, encode);
  push_function(L, decode);
  return 2;
}
