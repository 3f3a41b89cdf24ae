// evhost.account: the system's user accounts, wherever the C library finds them.
#include <grp.h>
#include <lauxlib.h>
#include <limits.h>
#include <pwd.h>
#include <unistd.h>

static int find(lua_State *L) {
  const char *name = luaL_optstring(L, 1, NULL);
  const struct passwd *account = name ? getpwnam(name) : getpwuid(geteuid());
  if (!account) {
    luaL_pushfail(L);
    return 1;
  }
  lua_createtable(L, 0, 4);
  lua_pushinteger(L, account->pw_uid);
  lua_setfield(L, -2, "uid");
  lua_pushstring(L, account->pw_dir);
  lua_setfield(L, -2, "home");
  lua_pushinteger(L, account->pw_gid);
  lua_setfield(L, -2, "gid");
  lua_pushstring(L, *account->pw_shell ? account->pw_shell : "/bin/sh");
  lua_setfield(L, -2, "shell");
  return 1;
}

static int groups(lua_State *L) {
  const char *name = luaL_checkstring(L, 1);
  gid_t primary = (gid_t)luaL_checkinteger(L, 2);
  int count = NGROUPS_MAX;
  gid_t *found = lua_newuserdatauv(L, (size_t)count * sizeof *found, 0);
  if (getgrouplist(name, primary, found, &count) < 0) count = NGROUPS_MAX;
  lua_createtable(L, count, 0);
  lua_pushinteger(L, primary);
  lua_rawseti(L, -2, 1);
  for (int i = 0; i < count; i++) {
    if (found[i] == primary) continue;
    lua_pushinteger(L, found[i]);
    lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
  }
  return 1;
}

static int uid(lua_State *L) {
  lua_pushinteger(L, geteuid());
  return 1;
}

static const luaL_Reg functions[] = {
    {"find", find}, {"groups", groups}, {"uid", uid}, {NULL, NULL}};

__attribute__((visibility("default"))) int luaopen_evhost_account(lua_State *L) {
  luaL_newlib(L, functions);
  return 1;
}
