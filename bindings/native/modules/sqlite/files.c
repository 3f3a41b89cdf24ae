#include "files.h"

#include <errno.h>
#include <fcntl.h>
#include <lauxlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define LOCKS "evhost.sqlite.locks"

static int fail(lua_State *L, const char *action, const char *path) {
  lua_pushfstring(L, "cannot %s %s: %s", action, path, strerror(errno));
  return lua_error(L);
}

int files_create(lua_State *L) {
  const char *path = luaL_checkstring(L, 1);
  for (const char *slash = path; *slash && (slash = strchr(slash + 1, '/'));) {
    const char *folder = lua_pushlstring(L, path, slash - path);
    if (access(folder, F_OK) != 0 && mkdir(folder, 0700) != 0 && errno != EEXIST)
      return fail(L, "create", folder);
    lua_pop(L, 1);
  }
  // Closing a file drops the locks that SQLite holds on it, so one that is there is not opened.
  if (access(path, F_OK) == 0) return 0;
  int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
  if (fd < 0) return fail(L, "create", path);
  close(fd);
  return 0;
}

int files_size(lua_State *L) {
  struct stat status;
  if (stat(luaL_checkstring(L, 1), &status) != 0) return luaL_fileresult(L, 0, NULL);
  if (!S_ISREG(status.st_mode)) {
    luaL_pushfail(L);
    lua_pushliteral(L, "it is not a regular file");
    return 2;
  }
  lua_pushinteger(L, status.st_size);
  return 1;
}

// These locks belong to the open file, not the process, so a process sees its own as held too.
static struct flock control_lock(lua_State *L, int command) {
  int *fd = luaL_checkudata(L, 1, LOCKS);
  struct flock lock = {
      .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = luaL_checkinteger(L, 2), .l_len = 1};
  if (fcntl(*fd, command, &lock) != 0) fail(L, "use", "the lock file");
  return lock;
}

static int locks_take(lua_State *L) {
  control_lock(L, F_OFD_SETLK);
  return 0;
}

static int locks_held(lua_State *L) {
  lua_pushboolean(L, control_lock(L, F_OFD_GETLK).l_type != F_UNLCK);
  return 1;
}

static int locks_close(lua_State *L) {
  int *fd = luaL_checkudata(L, 1, LOCKS);
  if (*fd >= 0) close(*fd);
  *fd = -1;
  return 0;
}

int files_open_locks(lua_State *L) {
  static const luaL_Reg methods[] = {{"take", locks_take},
                                     {"held", locks_held},
                                     {"close", locks_close},
                                     {"__gc", locks_close},
                                     {NULL, NULL}};
  const char *path = luaL_checkstring(L, 1);
  int flags = lua_toboolean(L, 2) ? O_RDWR : O_RDONLY;
  int *fd = lua_newuserdatauv(L, sizeof *fd, 0);
  *fd = -1;
  if (luaL_newmetatable(L, LOCKS)) {
    luaL_setfuncs(L, methods, 0);
    lua_pushvalue(L, -1);
    lua_setfield(L, -2, "__index");
  }
  lua_setmetatable(L, -2);
  *fd = open(path, flags | O_CLOEXEC);
  return *fd < 0 ? fail(L, "open", path) : 1;
}
