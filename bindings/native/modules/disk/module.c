// evhost.disk: the blocking calls behind evhost.fs, which checks their arguments and runs them on
// threads. A failure is nil, the reason and the code.
#include "tree.h"

#include <fcntl.h>
#include <lauxlib.h>
#include <libgen.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/io/new_file.h"
#include "native/modules/failure.h"

static int push_outcome(lua_State *L, int error) {
  if (error) return push_errno_failure(L, error);
  lua_pushboolean(L, true);
  return 1;
}

// Calls `work` with `resource` as its last argument. Running out of memory in it does not skip
// the caller's clean-up. It returns a value, and the errno or 0.
static int call_protected(lua_State *L, lua_CFunction work, void *resource) {
  lua_pushcfunction(L, work);
  lua_insert(L, 1);
  lua_pushlightuserdata(L, resource);
  if (lua_pcall(L, lua_gettop(L) - 1, 2, 0) != LUA_OK) return ENOMEM;
  int error = (int)lua_tointeger(L, -1);
  lua_pop(L, 1);
  return error;
}

static const char *type_of(mode_t mode) {
  if (S_ISREG(mode)) return "file";
  if (S_ISDIR(mode)) return "directory";
  if (S_ISLNK(mode)) return "link";
  if (S_ISFIFO(mode)) return "fifo";
  return S_ISSOCK(mode) ? "socket" : "device";
}

static void set_integer(lua_State *L, const char *name, lua_Integer value) {
  lua_pushinteger(L, value);
  lua_setfield(L, -2, name);
}

static void push_info(lua_State *L, const struct stat *info) {
  char mode[8];
  snprintf(mode, sizeof mode, "%03o", (unsigned)info->st_mode & 07777);
  lua_createtable(L, 0, 7);
  lua_pushstring(L, type_of(info->st_mode));
  lua_setfield(L, -2, "type");
  lua_pushstring(L, mode);
  lua_setfield(L, -2, "mode");
  lua_pushnumber(L, (double)info->st_mtim.tv_sec + (double)info->st_mtim.tv_nsec / 1e9);
  lua_setfield(L, -2, "mtime");
  set_integer(L, "size", info->st_size);
  set_integer(L, "uid", info->st_uid);
  set_integer(L, "gid", info->st_gid);
  set_integer(L, "inode", (lua_Integer)info->st_ino);
}

// stat(path, follows) -> info
static int l_stat(lua_State *L) {
  struct stat info;
  int flags = lua_toboolean(L, 2) ? 0 : AT_SYMLINK_NOFOLLOW;
  if (fstatat(AT_FDCWD, luaL_checkstring(L, 1), &info, flags) < 0) return push_outcome(L, errno);
  push_info(L, &info);
  return 1;
}

static int read_names(lua_State *L) {
  DIR *folder = lua_touserdata(L, -1);
  lua_newtable(L);
  lua_Integer count = 0;
  for (const char *name; (name = tree_next_name(folder));) {
    lua_pushstring(L, name);
    lua_rawseti(L, -2, ++count);
  }
  lua_pushinteger(L, errno);
  return 2;
}

// names(path) -> a list, in no order
static int l_names(lua_State *L) {
  DIR *folder = opendir(luaL_checkstring(L, 1));
  if (!folder) return push_outcome(L, errno);
  int error = call_protected(L, read_names, folder);
  closedir(folder);
  return error ? push_outcome(L, error) : 1;
}

// Reads on to the end, since a file can grow, and those of /proc claim no size.
static int read_all(lua_State *L) {
  int fd = *(int *)lua_touserdata(L, -1);
  lua_Number limit = lua_tonumber(L, 2);
  struct stat info;
  int error = fstat(fd, &info) < 0 ? errno : (lua_Number)info.st_size > limit ? EFBIG : 0;
  if (!error && S_ISDIR(info.st_mode)) error = EISDIR;
  luaL_Buffer text;
  luaL_buffinitsize(L, &text, error ? 0 : (size_t)info.st_size + 1);
  for (ssize_t count = 1; !error && count > 0;) {
    char *room = luaL_prepbuffsize(&text, 1);
    count = read(fd, room, text.size - text.n);
    if (count > 0) luaL_addsize(&text, count);
    error = count < 0 ? errno : (lua_Number)luaL_bufflen(&text) > limit ? EFBIG : 0;
  }
  luaL_pushresult(&text);
  lua_pushinteger(L, error);
  return 2;
}

// read(path, limit) -> text
static int l_read(lua_State *L) {
  int fd = open(luaL_checkstring(L, 1), O_RDONLY | O_CLOEXEC | O_NOCTTY);
  if (fd < 0) return push_outcome(L, errno);
  int error = call_protected(L, read_all, &fd);
  close(fd);
  return error ? push_outcome(L, error) : 1;
}

// Makes a rename last through a power cut, where the folder can be opened and synced.
static void sync_folder_of(char *path) {
  int fd = open(dirname(path), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (fd < 0) return;
  (void)fsync(fd);
  close(fd);
}

// write(path, text[, mode])
static int l_write(lua_State *L) {
  size_t size;
  const char *path = luaL_checkstring(L, 1), *text = luaL_checklstring(L, 2, &size);
  int mode = (int)luaL_optinteger(L, 3, NEW_FILE_USUAL_MODE);
  NewFile file = {.fd = -1};
  int error = new_file_open(&file, path, mode);
  if (!error) error = new_file_write(&file, text, size);
  if (!error && file.temporary && fsync(file.fd) < 0) error = errno;
  if (!error) error = new_file_commit(&file);
  if (!error && file.target) sync_folder_of(file.target);
  new_file_close(&file);
  return push_outcome(L, error);
}

static int l_mkdir(lua_State *L) {
  size_t size;
  const char *path = luaL_checklstring(L, 1, &size);
  return push_outcome(L, tree_make(memcpy(lua_newuserdatauv(L, size + 1, 0), path, size + 1)));
}

static int l_rename(lua_State *L) {
  return push_outcome(L, rename(luaL_checkstring(L, 1), luaL_checkstring(L, 2)) < 0 ? errno : 0);
}

// remove(path, is_recursive)
static int l_remove(lua_State *L) {
  const char *path = luaL_checkstring(L, 1);
  if (lua_toboolean(L, 2)) return push_outcome(L, tree_remove(path));
  return push_outcome(L, remove(path) < 0 ? errno : 0);
}

__attribute__((visibility("default"))) int luaopen_evhost_disk(lua_State *L) {
  static const luaL_Reg FUNCTIONS[] = {
      {"stat", l_stat},   {"names", l_names},   {"read", l_read},     {"write", l_write},
      {"mkdir", l_mkdir}, {"rename", l_rename}, {"remove", l_remove}, {NULL, NULL}};
  luaL_newlib(L, FUNCTIONS);
  return 1;
}
