// From a Lua value to a jansson tree. Tables are read raw, so no metamethod runs meanwhile.
#include "json.h"

#include <math.h>
#include <string.h>

enum { SHOWN_DEPTH = 12, SHOWN_KEY = 40, STACK_NEEDED = 16 };

// Where a value sits, both in the Lua value and in the tree.
struct place {
  const struct place *parent;
  int depth;
  const char *key; // NULL in an array
  size_t key_length;
  lua_Integer index;
  const void *table; // set once the value turns out to be one
  json_t *node;
};

struct encoder {
  lua_State *L;
  struct scratch *scratch;
  bool replace_invalid, has_long_floats;
};

static void add_key(luaL_Buffer *path, const char *key, size_t length) {
  luaL_addchar(path, '.');
  size_t shown = utf8_valid_length(key, length < SHOWN_KEY ? length : SHOWN_KEY);
  for (size_t i = 0; i < shown; i++)
    luaL_addchar(path, (unsigned char)key[i] < ' ' || key[i] == '\x7f' ? '?' : key[i]);
  if (shown < length) luaL_addstring(path, "...");
}

static void add_path(lua_State *L, luaL_Buffer *path, const struct place *place) {
  if (!place->parent) {
    luaL_addstring(path, "value");
    return;
  }
  add_path(L, path, place->parent);
  if (place->depth > SHOWN_DEPTH) {
    if (place->depth == SHOWN_DEPTH + 1) luaL_addstring(path, "...");
  } else if (place->key) {
    add_key(path, place->key, place->key_length);
  } else {
    lua_pushfstring(L, "[%I]", place->index);
    luaL_addvalue(path);
  }
}

static const char *push_path(lua_State *L, const struct place *place) {
  luaL_Buffer path;
  luaL_buffinit(L, &path);
  add_path(L, &path, place);
  luaL_pushresult(&path);
  return lua_tostring(L, -1);
}

static void refuse(lua_State *L, const struct place *place, const char *reason) {
  luaL_error(L, "json.encode: %s %s", push_path(L, place), reason);
}

// What a node is made of. Reading it from Lua can raise, so that comes before the arena is in use.
struct makings {
  json_type type;
  lua_Integer integer;
  lua_Number real;
  const char *text;
  size_t length;
};

static json_t *new_node(const struct makings *makings) {
  switch (makings->type) {
  case JSON_OBJECT:
    return json_object();
  case JSON_ARRAY:
    return json_array();
  case JSON_STRING:
    return json_stringn_nocheck(makings->text, makings->length);
  case JSON_INTEGER:
    return json_integer(makings->integer);
  case JSON_REAL:
    return json_real(makings->real);
  case JSON_NULL:
    return json_null();
  default:
    return json_boolean(makings->type == JSON_TRUE);
  }
}

static void attach(struct encoder *encoder, struct place *place, struct makings makings) {
  arena_use(&encoder->scratch->arena);
  json_t *node = new_node(&makings);
  int failed = !node;
  place->node = node;
  if (!place->parent)
    encoder->scratch->tree = node;
  else if (place->key)
    failed = json_object_set_new_nocheck(place->parent->node, place->key, node);
  else
    failed = json_array_append_new(place->parent->node, node);
  arena_use(NULL);
  if (failed) luaL_error(encoder->L, "not enough memory");
}

// The string at `index` as UTF-8. A repaired copy stays on the stack.
static const char *to_utf8(struct encoder *encoder, int index, size_t *length,
                           const struct place *place, const char *subject) {
  lua_State *L = encoder->L;
  const char *text = lua_tolstring(L, index, length);
  size_t valid = utf8_valid_length(text, *length);
  if (valid == *length) return text;
  if (!encoder->replace_invalid)
    refuse(L, place,
           lua_pushfstring(L, "%s not UTF-8 at byte %I (invalid_utf8 = \"replace\" accepts it)",
                           subject, (lua_Integer)valid + 1));
  return utf8_push_repaired(L, text, length);
}

static void encode_value(struct encoder *encoder, struct place *place);

// How many items the table on top has as an array, or -1 if it is an object.
static lua_Integer array_length(lua_State *L, const struct place *place) {
  lua_Integer items = 0, highest = 0;
  bool named = false, marked = false;
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
    if (lua_type(L, -2) == LUA_TSTRING) {
      named = true;
    } else if (lua_isinteger(L, -2) && lua_tointeger(L, -2) > 0) {
      items++;
      if (lua_tointeger(L, -2) > highest) highest = lua_tointeger(L, -2);
    } else {
      const char *key = lua_isnumber(L, -2) ? lua_tostring(L, -2) : luaL_typename(L, -2);
      refuse(
          L, place,
          lua_pushfstring(L, "has a key that is neither a string nor an index from 1 (%s)", key));
    }
  }
  if (lua_getmetatable(L, -1)) {
    marked = lua_rawequal(L, -1, ARRAY_METATABLE);
    lua_pop(L, 1);
  }
  if (named && (items || marked)) refuse(L, place, "is a mixed table: an array with string keys");
  if (highest > items) {
    lua_Integer hole = 1;
    for (; lua_rawgeti(L, -1, hole) != LUA_TNIL; lua_pop(L, 1))
      hole++;
    refuse(L, place,
           lua_pushfstring(L, "is a sparse array: index %I is nil (json.null fills a hole)", hole));
  }
  return items || marked ? items : -1;
}

static void encode_array(struct encoder *encoder, struct place *place, lua_Integer length) {
  lua_State *L = encoder->L;
  int table = lua_gettop(L);
  attach(encoder, place, (struct makings){.type = JSON_ARRAY});
  for (lua_Integer i = 1; i <= length; i++) {
    struct place item = {.parent = place, .depth = place->depth + 1, .index = i};
    lua_rawgeti(L, table, i);
    encode_value(encoder, &item);
    lua_settop(L, table);
  }
}

static void encode_object(struct encoder *encoder, struct place *place) {
  lua_State *L = encoder->L;
  int table = lua_gettop(L), key = table + 1, value = table + 2;
  attach(encoder, place, (struct makings){.type = JSON_OBJECT});
  for (lua_pushnil(L); lua_next(L, table); lua_settop(L, key)) {
    if (lua_type(L, key) != LUA_TSTRING) refuse(L, place, "was changed by a finalizer");
    struct place member = {.parent = place, .depth = place->depth + 1};
    member.key = to_utf8(encoder, key, &member.key_length, place, "has a key that is");
    // jansson could not read it back.
    if (strlen(member.key) != member.key_length) refuse(L, place, "has a key with a zero byte");
    if (encoder->replace_invalid && json_object_get(place->node, member.key))
      refuse(L, place, "has two keys that are the same once their bad UTF-8 is replaced");
    lua_pushvalue(L, value);
    encode_value(encoder, &member);
  }
}

static void encode_table(struct encoder *encoder, struct place *place) {
  lua_State *L = encoder->L;
  place->table = lua_topointer(L, -1);
  for (const struct place *outer = place->parent; outer; outer = outer->parent)
    if (outer->table == place->table)
      refuse(L, place, lua_pushfstring(L, "is a cycle: it leads back to %s", push_path(L, outer)));
  luaL_checkstack(L, STACK_NEEDED, "json.encode");
  lua_Integer length = array_length(L, place);
  if (length < 0)
    encode_object(encoder, place);
  else
    encode_array(encoder, place, length);
}

static struct makings read_number(struct encoder *encoder, const struct place *place) {
  lua_State *L = encoder->L;
  if (lua_isinteger(L, -1)) return (struct makings){JSON_INTEGER, .integer = lua_tointeger(L, -1)};
  lua_Number number = lua_tonumber(L, -1);
  if (isnan(number)) refuse(L, place, "is NaN, which JSON cannot hold");
  if (isinf(number)) refuse(L, place, "is infinite, which JSON cannot hold");
  if (!float_is_short(number)) encoder->has_long_floats = true;
  return (struct makings){JSON_REAL, .real = number};
}

static struct makings read_scalar(struct encoder *encoder, const struct place *place) {
  lua_State *L = encoder->L;
  int type = lua_type(L, -1);
  if (type == LUA_TNUMBER) return read_number(encoder, place);
  if (type == LUA_TBOOLEAN)
    return (struct makings){.type = lua_toboolean(L, -1) ? JSON_TRUE : JSON_FALSE};
  if (type == LUA_TSTRING) {
    size_t length;
    const char *text = to_utf8(encoder, -1, &length, place, "is");
    return (struct makings){JSON_STRING, .text = text, .length = length};
  }
  bool is_null = type == LUA_TNIL || (type == LUA_TLIGHTUSERDATA && !lua_touserdata(L, -1));
  if (!is_null)
    refuse(L, place, lua_pushfstring(L, "is a %s, which JSON cannot hold", lua_typename(L, type)));
  return (struct makings){.type = JSON_NULL};
}

// Encodes the value on top, and may leave more above it.
static void encode_value(struct encoder *encoder, struct place *place) {
  lua_State *L = encoder->L;
  if (place->depth >= JSON_PARSER_MAX_DEPTH) // so that whatever is written can be read
    refuse(L, place, lua_pushfstring(L, "is nested over %d levels deep", JSON_PARSER_MAX_DEPTH));
  if (lua_istable(L, -1))
    encode_table(encoder, place);
  else
    attach(encoder, place, read_scalar(encoder, place));
}

bool build_tree(lua_State *L, int index, struct scratch *scratch, bool replace_invalid) {
  struct encoder encoder = {L, scratch, replace_invalid, false};
  struct place root = {0};
  lua_pushvalue(L, index);
  encode_value(&encoder, &root);
  return encoder.has_long_floats;
}
