#include "json.h"
#include "text.h"

#define SCRATCH lua_upvalueindex(2)
#define OPTIONS_PROBLEM lua_upvalueindex(3) // evhost.options.problem
#define OPTION_TYPES lua_upvalueindex(4)

enum { VALUE = 1, OPTIONS = 2 };

// Checks the options, and returns whether they ask for bad UTF-8 to be replaced.
static bool check_options(lua_State *L) {
  luaL_argcheck(L, lua_isnoneornil(L, OPTIONS + 1), OPTIONS + 1, "no more arguments expected");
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

static int check_indent(lua_State *L) {
  if (lua_isnil(L, OPTIONS) || lua_getfield(L, OPTIONS, "indent") == LUA_TNIL) return 0;
  int whole;
  lua_Integer indent = lua_tointegerx(L, -1, &whole);
  luaL_argcheck(L, whole && indent >= 0 && indent <= MAX_INDENT, OPTIONS,
                "option 'indent' must be a whole number from 0 to 31");
  return (int)indent;
}

static int encode(lua_State *L) {
  luaL_checkany(L, VALUE);
  EncodeOptions options = {.replace_invalid = check_options(L)};
  options.indent = check_indent(L);
  lua_settop(L, VALUE);
  encode_top(L, lua_touserdata(L, SCRATCH), options);
  return 1;
}

static const char *push_repaired(lua_State *L, const char *text, size_t *length) {
  luaL_Buffer buffer;
  char *repaired = luaL_buffinitsize(L, &buffer, text_repair(NULL, text, *length));
  luaL_pushresultsize(&buffer, text_repair(repaired, text, *length));
  return lua_tolstring(L, -1, length);
}

static int decode(lua_State *L) {
  luaL_checktype(L, VALUE, LUA_TSTRING);
  size_t length;
  const char *text = lua_tolstring(L, VALUE, &length);
  if (check_options(L) && text_valid_length(text, length) < length)
    text = push_repaired(L, text, &length);
  decode_text(L, lua_touserdata(L, SCRATCH), text, length);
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
  lua_settop(L, 0);
  lua_newtable(L);
  luaL_newmetatable(L, "evhost.json.array");
  scratch_push(L);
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
