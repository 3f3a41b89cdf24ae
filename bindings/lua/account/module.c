// evhost.account: the system's user accounts, wherever the C library finds them.
#include <lauxlib.h>
#include <pwd.h>
#include <unistd.h>

static int find(lua_State *L) {
  const char *name = luaL_optstring(L, 1, NULL);
  const struct passwd *account = name ? getpwnam(name) : getpwuid(geteuid());
  if (!account) {
    luaL_pushfail(L);
    return 1;
  }
  lua_createtable(L, 0, 2);
  lua_pushinteger(L, account->pw_uid);
  lua_setfield(L, -2, "uid");
  lua_pushstring(L, account->pw_dir);
  lua_setfield(L, -2, "home");
  return 1;
}

static int uid(lua_State *L) {
  lua_pushinteger(L, geteuid());
  return 1;
}

static const luaL_Reg functions[] = {{"find", find}, {"uid", uid}, {NULL, NULL}};

__attribute__((visibility("default"))) int luaopen_evhost_account(lua_State *L) {
  luaL_newlib(L, functions);
  return 1;
}
