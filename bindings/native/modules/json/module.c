#include "json.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>

#define OPTIONS_PROBLEM lua_upvalueindex(3) // evhost.options.problem
#define OPTION_TYPES lua_upvalueindex(4)
#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

enum { VALUE = 1, OPTIONS = 2 };

static int free_scratch(lua_State *L) {
  struct scratch *scratch = lua_touserdata(L, 1);
  arena_free(&scratch->arena);
  free(scratch->text);
  *scratch = (struct scratch){0};
  return 0;
}

static struct scratch *push_scratch(lua_State *L) {
  struct scratch *scratch = lua_newuserdatauv(L, sizeof *scratch, 0);
  *scratch = (struct scratch){0};
  lua_pushvalue(L, SCRATCH_METATABLE);
  lua_setmetatable(L, -2);
  lua_toclose(L, -1);
  return scratch;
}

// Checks the options, and returns whether they ask for bad UTF-8 to be replaced.
static bool check_options(lua_State *L) {
  lua_settop(L, OPTIONS);
  if (lua_isnil(L, OPTIONS)) return false;
  lua_pushvalue(L, OPTIONS_PROBLEM);
  lua_pushvalue(L, OPTIONS);
  lua_pushvalue(L, OPTION_TYPES);
  lua_call(L, 2, 1);
  if (!lua_isnil(L, -1)) luaL_argerror(L, OPTIONS, lua_tostring(L, -1));
  lua_getfield(L, OPTIONS, "invalid_utf8");
  const char *choice = luaL_optstring(L, -1, "error");
  bool replace = strcmp(choice, "replace") == 0;
  luaL_argcheck(L, replace || strcmp(choice, "error") == 0, OPTIONS,
                "option 'invalid_utf8' must be \"error\" or \"replace\"");
  return replace;
}

static size_t indent_flags(lua_State *L) {
  if (lua_isnil(L, OPTIONS) || lua_getfield(L, OPTIONS, "indent") == LUA_TNIL) return JSON_COMPACT;
  int whole;
  lua_Integer indent = lua_tointegerx(L, -1, &whole);
  luaL_argcheck(L, whole && indent >= 0 && indent <= JSON_MAX_INDENT, OPTIONS,
                "option 'indent' must be a whole number from 0 to 31");
  return indent ? JSON_INDENT(indent) : JSON_COMPACT;
}

static int encode(lua_State *L) {
  luaL_checkany(L, VALUE);
  bool replace_invalid = check_options(L);
  size_t flags = JSON_ENCODE_ANY | JSON_SORT_KEYS | indent_flags(L);
  struct scratch *scratch = push_scratch(L);
  bool has_long_floats = build_tree(L, VALUE, scratch, replace_invalid);
  if (!has_long_floats) flags |= JSON_REAL_PRECISION(DBL_DIG);
  scratch->text = json_dumps(scratch->tree, flags);
  if (!scratch->text) return luaL_error(L, "not enough memory");
  if (has_long_floats) shorten_floats(scratch->text);
  lua_pushstring(L, scratch->text);
  return 1;
}

static void push_node(lua_State *L, json_t *node);

static void push_array(lua_State *L, const json_t *array) {
  size_t length = json_array_size(array);
  lua_createtable(L, (int)length, 0);
  lua_pushvalue(L, ARRAY_METATABLE);
  lua_setmetatable(L, -2);
  for (size_t i = 0; i < length; i++) {
    push_node(L, json_array_get(array, i));
    lua_rawseti(L, -2, (lua_Integer)i + 1);
  }
}

static void push_object(lua_State *L, json_t *object) {
  lua_createtable(L, 0, (int)json_object_size(object));
  for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
    lua_pushstring(L, json_object_iter_key(at));
    push_node(L, json_object_iter_value(at));
    lua_rawset(L, -3);
  }
}

static void push_node(lua_State *L, json_t *node) {
  luaL_checkstack(L, 2, "json.decode");
  if (json_is_object(node))
    push_object(L, node);
  else if (json_is_array(node))
    push_array(L, node);
  else if (json_is_string(node))
    lua_pushlstring(L, json_string_value(node), json_string_length(node));
  else if (json_is_integer(node))
    lua_pushinteger(L, json_integer_value(node));
  else if (json_is_real(node))
    lua_pushnumber(L, json_real_value(node));
  else if (json_is_boolean(node))
    lua_pushboolean(L, json_is_true(node));
  else
    lua_pushlightuserdata(L, NULL);
}

static int raise_unreadable(lua_State *L, json_error_t *error) {
  if (!error->text[0]) return luaL_error(L, "not enough memory");
  bool not_utf8 = json_error_code(error) == json_error_invalid_utf8;
  for (char *c = error->text; *c; c++) // it quotes the input
    if (*c < ' ' || *c > '~') *c = '?';
  return luaL_error(L, "json.decode: line %d, column %d: %s%s", error->line, error->column,
                    not_utf8 ? "text is not UTF-8: " : "", error->text);
}

static int decode(lua_State *L) {
  luaL_checktype(L, VALUE, LUA_TSTRING);
  size_t length;
  const char *text = lua_tolstring(L, VALUE, &length);
  if (check_options(L) && utf8_valid_length(text, length) < length)
    text = utf8_push_repaired(L, text, &length);
  size_t mark = strlen(BYTE_ORDER_MARK);
  size_t skipped = strncmp(text, BYTE_ORDER_MARK, mark) == 0 ? mark : 0;

  struct scratch *scratch = push_scratch(L);
  json_error_t error;
  arena_use(&scratch->arena);
  scratch->tree =
      json_loadb(text + skipped, length - skipped, JSON_DECODE_ANY | JSON_ALLOW_NUL, &error);
  arena_use(NULL);
  if (!scratch->tree) return raise_unreadable(L, &error);
  push_node(L, scratch->tree);
  return 1;
}

static int array(lua_State *L) {
  if (lua_isnone(L, VALUE)) lua_newtable(L);
  luaL_checktype(L, VALUE, LUA_TTABLE);
  luaL_argcheck(L, !lua_getmetatable(L, VALUE) || lua_rawequal(L, -1, ARRAY_METATABLE), VALUE,
                "table already has a metatable");
  lua_settop(L, VALUE);
  lua_pushvalue(L, ARRAY_METATABLE);
  lua_setmetatable(L, VALUE);
  return 1;
}

static const luaL_Reg scratch_metamethods[] = {
    {"__close", free_scratch}, {"__gc", free_scratch}, {NULL, NULL}};

// Sets a field of the module, at 1, to a closure over the three values after it and its options.
static void add_function(lua_State *L, const char *name, lua_CFunction function, bool indents) {
  for (int i = 2; i <= 4; i++)
    lua_pushvalue(L, i);
  lua_newtable(L);
  lua_pushliteral(L, "string");
  lua_setfield(L, -2, "invalid_utf8");
  if (indents) {
    lua_pushliteral(L, "number");
    lua_setfield(L, -2, "indent");
  }
  lua_pushcclosure(L, function, 4);
  lua_setfield(L, 1, name);
}

__attribute__((visibility("default"))) int luaopen_evhost_json(lua_State *L) {
  arena_install();
  lua_settop(L, 0);
  lua_newtable(L);
  luaL_newmetatable(L, "evhost.json.array");
  luaL_newmetatable(L, "evhost.json.scratch");
  luaL_setfuncs(L, scratch_metamethods, 0);
  lua_getglobal(L, "require");
  lua_pushliteral(L, "evhost.options");
  lua_call(L, 1, 1);
  lua_getfield(L, -1, "problem");
  lua_remove(L, -2);

  add_function(L, "encode", encode, true);
  add_function(L, "decode", decode, false);
  add_function(L, "array", array, false);
  lua_pushlightuserdata(L, NULL);
  lua_setfield(L, 1, "null");
  lua_settop(L, 1);
  return 1;
}
