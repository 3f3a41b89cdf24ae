// evhost.account: the system's user accounts, wherever the C library finds them, and their files.
#include <grp.h>
#include <lauxlib.h>
#include <limits.h>
#include <pwd.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int find(lua_State *L) {
  const char *name = luaL_optstring(L, 1, NULL);
  const struct passwd *account = name ? getpwnam(name) : getpwuid(geteuid());
  if (!account) {
    luaL_pushfail(L);
    return 1;
  }
  lua_createtable(L, 0, 5);
  lua_pushstring(L, account->pw_name);
  lua_setfield(L, -2, "name");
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

static int owner(lua_State *L) {
  const luaL_Stream *file = luaL_testudata(L, 1, LUA_FILEHANDLE);
  luaL_argcheck(L, !file || file->closef, 1, "the file is closed");
  struct stat status;
  if ((file ? fstat(fileno(file->f), &status) : lstat(luaL_checkstring(L, 1), &status)) != 0)
    return luaL_fileresult(L, 0, NULL);
  lua_pushinteger(L, status.st_uid);
  lua_pushboolean(L, (status.st_mode & (S_IWGRP | S_IWOTH)) != 0);
  return 2;
}

static int machine(lua_State *L) {
  char name[256] = "";
  gethostname(name, sizeof name - 1);
  lua_pushlstring(L, name, strcspn(name, "."));
  return 1;
}

static const luaL_Reg functions[] = {{"find", find},   {"groups", groups},   {"uid", uid},
                                     {"owner", owner}, {"machine", machine}, {NULL, NULL}};

__attribute__((visibility("default"))) int luaopen_evhost_account(lua_State *L) {
  luaL_newlib(L, functions);
  return 1;
}
