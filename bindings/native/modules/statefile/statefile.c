// evhost.statefile: blocking calls on the files of a state. types/statefile.lua describes each.
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <lauxlib.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#define HANDLE "evhost.statefile.handle"

static int fail(lua_State *L, const char *action, const char *path) {
  int code = errno;
  luaL_pushfail(L);
  lua_pushfstring(L, "cannot %s %s: %s", action, path, strerror(code));
  lua_pushinteger(L, code);
  return 3;
}

static int l_create(lua_State *L) {
  const char *path = luaL_checkstring(L, 1);
  for (const char *slash = path; *slash && (slash = strchr(slash + 1, '/'));) {
    const char *folder = lua_pushlstring(L, path, slash - path);
    if (access(folder, F_OK) != 0 && mkdir(folder, 0700) != 0 && errno != EEXIST)
      return fail(L, "create", folder);
    lua_pop(L, 1);
  }
  if (access(path, F_OK) != 0) {
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0) return fail(L, "create", path);
    close(fd);
  }
  lua_pushboolean(L, 1);
  return 1;
}

static void set_integer(lua_State *L, const char *name, lua_Integer value) {
  lua_pushinteger(L, value);
  lua_setfield(L, -2, name);
}

static int l_status(lua_State *L) {
  struct stat status;
  const char *path = luaL_checkstring(L, 1);
  if ((lua_toboolean(L, 2) ? lstat : stat)(path, &status) != 0) return luaL_fileresult(L, 0, NULL);
  lua_createtable(L, 0, 5);
  set_integer(L, "size", status.st_size);
  set_integer(L, "inode", (lua_Integer)status.st_ino);
  set_integer(L, "owner", status.st_uid);
  set_integer(L, "mode", status.st_mode & 0777);
  lua_pushstring(L, S_ISREG(status.st_mode)   ? "file"
                    : S_ISDIR(status.st_mode) ? "folder"
                                              : "other");
  lua_setfield(L, -2, "kind");
  return 1;
}

static int l_real_path(lua_State *L) {
  char real[PATH_MAX];
  lua_pushstring(L, realpath(luaL_checkstring(L, 1), real));
  return 1;
}

static int l_list(lua_State *L) {
  DIR *folder = opendir(luaL_checkstring(L, 1));
  lua_newtable(L);
  if (!folder) return 1;
  lua_Integer count = 0;
  for (struct dirent *entry; (entry = readdir(folder));) {
    lua_pushstring(L, entry->d_name);
    lua_rawseti(L, -2, ++count);
  }
  closedir(folder);
  return 1;
}

static int l_user(lua_State *L) {
  lua_pushinteger(L, geteuid());
  return 1;
}

static int *check_fd(lua_State *L) {
  return luaL_checkudata(L, 1, HANDLE);
}

// These locks belong to the open file, not the process. So a process sees its own as held too,
// and keeps them when it closes another descriptor of the file.
static struct flock control_lock(lua_State *L, int command, short type, lua_Integer length) {
  struct flock lock = {
      .l_type = type, .l_whence = SEEK_SET, .l_start = luaL_checkinteger(L, 2), .l_len = length};
  while (fcntl(*check_fd(L), command, &lock) != 0)
    if (errno != EINTR) luaL_error(L, "cannot lock a file: %s", strerror(errno));
  return lock;
}

static int handle_share(lua_State *L) {
  control_lock(L, F_OFD_SETLK, F_RDLCK, 1);
  return 0;
}

static int handle_lock(lua_State *L) {
  control_lock(L, F_OFD_SETLKW, F_WRLCK, 1);
  return 0;
}

static int handle_held(lua_State *L) {
  lua_Integer length = luaL_optinteger(L, 3, 1);
  lua_pushboolean(L, length > 0 && control_lock(L, F_OFD_GETLK, F_WRLCK, length).l_type != F_UNLCK);
  return 1;
}

static int handle_drain(lua_State *L) {
  char events[1024];
  while (read(*check_fd(L), events, sizeof events) == sizeof events) {
  }
  return 0;
}

static int handle_getfd(lua_State *L) {
  lua_pushinteger(L, *check_fd(L));
  return 1;
}

static int handle_close(lua_State *L) {
  int *fd = check_fd(L);
  if (*fd >= 0) close(*fd);
  *fd = -1;
  return 0;
}

static int *push_handle(lua_State *L) {
  int *fd = lua_newuserdatauv(L, sizeof *fd, 0);
  *fd = -1;
  luaL_setmetatable(L, HANDLE);
  return fd;
}

static int l_open(lua_State *L) {
  const char *path = luaL_checkstring(L, 1);
  int flags = lua_toboolean(L, 2) ? O_RDWR : O_RDONLY;
  int *fd = push_handle(L);
  *fd = open(path, flags | O_CLOEXEC | O_NONBLOCK);
  return *fd < 0 ? fail(L, "open", path) : 1;
}

static int l_watch(lua_State *L) {
  const char *path = luaL_checkstring(L, 1);
  int *fd = push_handle(L);
  *fd = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
  if (*fd < 0 || inotify_add_watch(*fd, path, IN_MODIFY | IN_ATTRIB) < 0)
    return fail(L, "watch", path);
  return 1;
}

__attribute__((visibility("default"))) int luaopen_evhost_statefile(lua_State *L) {
  static const luaL_Reg methods[] = {
      {"share", handle_share}, {"lock", handle_lock},     {"held", handle_held},
      {"drain", handle_drain}, {"getfd", handle_getfd},   {"close", handle_close},
      {"__gc", handle_close},  {"__close", handle_close}, {NULL, NULL}};
  static const luaL_Reg functions[] = {
      {"create", l_create}, {"status", l_status}, {"real_path", l_real_path}, {"list", l_list},
      {"user", l_user},     {"open", l_open},     {"watch", l_watch},         {NULL, NULL}};
  luaL_newmetatable(L, HANDLE);
  luaL_setfuncs(L, methods, 0);
  lua_pushvalue(L, -1);
  lua_setfield(L, -2, "__index");
  luaL_newlib(L, functions);
  return 1;
}
