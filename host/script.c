#include "script.h"

#include <lauxlib.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>

#include "native/loop/module.h"

// Pops the patterns, and adds them before or after those of package[field].
static void extend_path(lua_State *L, const char *field, int goes_first) {
  lua_getglobal(L, "package");
  lua_getfield(L, -1, field);
  lua_pushfstring(L, "%s;%s", lua_tostring(L, goes_first ? -3 : -1),
                  lua_tostring(L, goes_first ? -1 : -3));
  lua_setfield(L, -3, field);
  lua_pop(L, 3);
}

static void cut_last_name(char *path) {
  char *slash = strrchr(path, '/');
  if (slash) *slash = '\0';
}

void script_set_setting(lua_State *L, const char *name) {
  luaL_requiref(L, "evhost.internal", luaopen_evhost_internal, 0);
  lua_getfield(L, -1, "settings");
  lua_pushvalue(L, -3);
  lua_setfield(L, -2, name);
  lua_pop(L, 3);
}

void script_use_own_modules(lua_State *L) {
  char prefix[PATH_MAX];
  size_t size = sizeof prefix;
  if (uv_exepath(prefix, &size) != 0) return;
  lua_pushstring(L, prefix);
  script_set_setting(L, "executable");
  lua_pushboolean(L, 1);
  script_set_setting(L, "hosted");
  cut_last_name(prefix);
  cut_last_name(prefix);
  lua_pushfstring(L, "%s/share/lua/5.4/?.lua;%s/share/lua/5.4/?/init.lua", prefix, prefix);
  extend_path(L, "path", 1);
  lua_pushfstring(L, "%s/lib/lua/5.4/?.so", prefix);
  extend_path(L, "cpath", 1);
}

static void use_modules_beside(lua_State *L, const char *script) {
  char folder[PATH_MAX];
  if (!realpath(script, folder)) return;
  cut_last_name(folder);
  lua_pushfstring(L, "%s/?.lua;%s/?/init.lua", folder, folder);
  extend_path(L, "path", 1);
  lua_pushfstring(L, "%s/?.so", folder);
  extend_path(L, "cpath", 0);
}

static void push_arg(lua_State *L, int words, lua_Integer position) {
  lua_newtable(L);
  for (lua_Integer i = 0; lua_rawgeti(L, words, i) != LUA_TNIL; i++)
    lua_rawseti(L, -2, i - position);
  lua_pop(L, 1);
}

int script_load(lua_State *L) {
  const char *path = luaL_optstring(L, 1, NULL);
  luaL_checktype(L, 2, LUA_TTABLE);
  push_arg(L, 2, luaL_checkinteger(L, 3));
  lua_setglobal(L, "arg");
  push_arg(L, 2, lua_tointeger(L, 3)); // isolated runs get this copy, and the chunk
  script_set_setting(L, "arguments");
  if (!path) return 0;
  if (strcmp(path, "-") == 0) {
    path = NULL;
  } else {
    use_modules_beside(L, path);
    lua_pushstring(L, path);
    script_set_setting(L, "script");
  }
  if (luaL_loadfile(L, path) == LUA_OK) {
    lua_pushvalue(L, -1);
    script_set_setting(L, "chunk");
    return 1;
  }
  lua_pushnil(L);
  lua_insert(L, -2);
  return 2;
}
